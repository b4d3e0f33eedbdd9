import { EventEmitter } from "node:events";

/** Like `emit`, but a listener that throws or rejects cannot end the process. False if nobody is listening. */
export function announce(
  emitter: EventEmitter,
  name: string,
  values: unknown[],
  report: (error: unknown) => void,
): boolean {
  const listeners = emitter.rawListeners(name);
  for (const listener of listeners) (async () => listener.apply(emitter, values))().catch(report);
  return listeners.length > 0;
}

/** An emitter with these members. Only `spread` are enumerable, so `{ ...emitter }` is plain data. */
export function emitterWith<Emitter extends EventEmitter>(
  members: Omit<Emitter, keyof EventEmitter>,
  spread: (keyof Emitter)[],
): Emitter {
  const emitter = Object.defineProperties(new EventEmitter(), Object.getOwnPropertyDescriptors(members)) as Emitter;
  for (const name of Reflect.ownKeys(emitter) as (keyof Emitter)[]) {
    Object.defineProperty(emitter, name, { enumerable: spread.includes(name) });
  }
  return emitter;
}
