/** The script of a report. */
import { drawFigures } from './figures.js';

document.addEventListener('toggle', () => void drawFigures(), { capture: true });
void drawFigures();
