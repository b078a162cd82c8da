/** First in, first out, as two stacks. An array's `shift` takes longer the longer the array is. */
export class Queue<T> {
  #arriving: T[] = [];
  #leaving: T[] = [];

  push(item: T): void {
    this.#arriving.push(item);
  }

  shift(): T | undefined {
    if (!this.#leaving.length && this.#arriving.length) {
      [this.#leaving, this.#arriving] = [this.#arriving.reverse(), []];
    }
    return this.#leaving.pop();
  }
}
