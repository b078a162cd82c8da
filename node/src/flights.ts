// Single flight: the callers of one process share one wait, or one load.

let ticks = 0;
/** Orders the starts of calls and flights, where a clock could tie. */
export const tick = (): number => ++ticks;

/**
 * Work that one caller does and others follow. Callers who began before it started may share its outcome.
 * Later ones may not: an invalidation could fall between.
 */
export class Flight<Outcome> {
  started = Infinity;
  #resolve!: (outcome?: Outcome) => void;
  #succeed!: (outcome: Outcome) => void;
  #overdue?: NodeJS.Timeout;
  readonly #done = new Promise<Outcome | undefined>((resolve) => (this.#resolve = resolve));
  /** It comes even if the followers were sent away first, and never if the work has no outcome. */
  readonly outcome = new Promise<Outcome>((resolve) => (this.#succeed = resolve));

  constructor(
    private readonly open: Map<string, Flight<Outcome>>,
    private readonly name: string,
  ) {
    open.set(name, this);
  }

  /** With `seconds`, followers give up on the work after so long. */
  start(seconds?: number): void {
    this.started = tick();
    if (seconds) this.#overdue = setTimeout(() => this.finish(), seconds * 1000);
  }

  /** The outcome, or undefined if the caller must try again. */
  async follow(began: number): Promise<Outcome | undefined> {
    const outcome = await this.#done;
    return began < this.started ? outcome : undefined;
  }

  /** For followers, only the first call counts. */
  finish(outcome?: Outcome): void {
    clearTimeout(this.#overdue);
    if (this.open.get(this.name) === this) this.open.delete(this.name);
    this.#resolve(outcome);
    if (outcome) this.#succeed(outcome);
  }
}
