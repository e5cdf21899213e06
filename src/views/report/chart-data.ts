/** What the page's script, in web/, is given for one chart. */

export interface Line {
  readonly label: string;
  /** Its last digit is a hue of the style sheet, and its tens choose the dashes. Null is for superseded work. */
  readonly colour: number | null;
  /** Set in the raw values behind a smoothed line of the same label. */
  readonly faint?: boolean;
  /** Doubles, deflated and in base64: each x as its difference from the previous one, then each y. */
  readonly points: string;
}

export interface Mark {
  readonly x: number;
  readonly kind: 'crash' | 'amendment';
}

export interface ChartData {
  /** The x of `time`, `budget` and `usage` is in milliseconds. A budget's y is in seconds. */
  readonly kind: 'step' | 'report' | 'time' | 'budget' | 'usage';
  readonly lines: readonly Line[];
  readonly marks: readonly Mark[];
}
