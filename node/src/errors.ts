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
    const fate = queued ? "this process will replay it" : "too many are waiting to queue another";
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
