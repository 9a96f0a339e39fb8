import { useLayoutEffect, useState } from "preact/hooks";

/** A mutable value that notifies its subscribers when it changes. */
export class Observable<T> {
  #value: T;
  #listeners = new Set<(value: T) => void>();

  constructor(value: T) {
    this.#value = value;
  }

  get value(): T {
    return this.#value;
  }

  set(value: T): void {
    if (Object.is(value, this.#value)) return;
    this.#value = value;
    for (const listener of this.#listeners) listener(value);
  }

  /** Calls listener with the current value and after each change. It returns a function that unsubscribes. */
  subscribe(listener: (value: T) => void): () => void {
    this.#listeners.add(listener);
    listener(this.#value);
    return () => this.#listeners.delete(listener);
  }
}

/** Returns an observable's value, and re-renders the component when it changes. */
export function useObservable<T>(observable: Observable<T>): T {
  const [, rerender] = useState(observable.value);
  useLayoutEffect(() => observable.subscribe(rerender), [observable]);
  return observable.value;
}
