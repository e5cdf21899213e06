/** The switch between light and dark. The page follows the system until the user chooses otherwise. */
import { repaintCharts } from '../figures.js';
import { required } from './dom.js';

const STORED = 'theme';
const SYSTEM_IS_DARK = '(prefers-color-scheme: dark)';

export function watchTheme() {
  // A report has no switch, so the style sheet has its dark colours under a media query, which is overruled here.
  const darkRules = [...document.styleSheets]
    .flatMap(({ cssRules }) => [...cssRules])
    .filter((rule) => rule instanceof CSSMediaRule)
    .filter(({ conditionText }) => conditionText.includes(SYSTEM_IS_DARK));
  const apply = () => {
    const chosen = localStorage.getItem(STORED);
    const condition =
      chosen === null ? `screen and ${SYSTEM_IS_DARK}` : chosen === 'dark' ? 'screen' : 'not all';
    for (const { media } of darkRules) media.mediaText = condition;
    document.documentElement.style.colorScheme = chosen ?? '';
    repaintCharts();
  };
  required('#theme').addEventListener('click', () => {
    const system = matchMedia(SYSTEM_IS_DARK).matches ? 'dark' : 'light';
    const wanted = (localStorage.getItem(STORED) ?? system) === 'dark' ? 'light' : 'dark';
    if (wanted === system) localStorage.removeItem(STORED);
    else localStorage.setItem(STORED, wanted);
    apply();
  });
  addEventListener('storage', apply);
  apply();
}
