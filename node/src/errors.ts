/** Redis is down, frozen or refusing writes. A read never throws this: it loads directly. */
export class Unavailable extends Error {
  override name = "Unavailable";
}

/** An invalidation did not reach Redis. If `queued`, it is replayed for as long as this process lives. */
export class NotDelivered extends Unavailable {
  override name = "NotDelivered";

  constructor(
    readonly queued: boolean,
    cause: Error,
  ) {
    const fate = queued ? "this process will replay it" : "the queue is full or closed, so it is lost";
    super(`an invalidation did not reach Redis (${cause.message}); ${fate}`, { cause });
  }
}

export class ModuleMissing extends Error {
  override name = "ModuleMissing";
}

/** A value cannot be written as JSON, or read as JSON. */
export class SerializationError extends Error {
  override name = "SerializationError";
}

/** For `catch`: gives undefined for an outage, and throws anything else on. */
export function ignoreOutage(error: unknown): undefined {
  if (!(error instanceof Unavailable)) throw error;
}

export type Warn = (message: string, error: unknown) => void;

const print: Warn = (message, error) => console.warn(`cguard: ${message}: ${error}`);

/** Warnings come from timers too, where an exception would end the process. So a failed one is printed. */
export function neverThrowing(warn = print): Warn {
  return async (message, error) => {
    try {
      await warn(message, error);
    } catch (failure) {
      console.warn("cguard: could not report:", message, error, failure);
    }
  };
}
