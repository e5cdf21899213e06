/** Shares slow results among the requests of a short time, since open pages ask again at every change. */
export class Recent<Result> {
  private readonly results = new Map<string, Promise<Result>>();

  /** A result is kept for `keptMs` after it is ready. */
  constructor(private readonly keptMs: number) {}

  get(key: string, make: () => Promise<Result>): Promise<Result> {
    const known = this.results.get(key);
    if (known) return known;
    const result = make();
    const forget = (): void => void this.results.delete(key);
    this.results.set(key, result);
    result.then(() => setTimeout(forget, this.keptMs).unref(), forget);
    return result;
  }
}
