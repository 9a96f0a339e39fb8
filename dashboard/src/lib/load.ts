// Hooks that load API data and run asynchronous actions.
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { ApiError, api, type ListPage, withQuery } from "./api";
import { SECOND } from "./clock";
import type { Ward } from "./types";

/** A load that takes longer than this is reported as failed, so that old data does not appear current. */
const LOAD_TIMEOUT_MS = 10 * SECOND;
const RETRY_DELAY_MS = 5 * SECOND;

export interface LoadState<T> {
  /**
   * Undefined until the first response. It is kept through reloads and retryable errors, and cleared by other errors.
   */
  data?: T;
  error?: Error;
  reload(): void;
}

/**
 * Calls load on mount, when key changes, and pollIntervalMs after each response while the tab is visible. It retries
 * after a retryable error, and never returns data that was loaded for a different key.
 */
export function useLoad<T>(
  key: string,
  load: (signal: AbortSignal) => Promise<T>,
  pollIntervalMs?: number,
): LoadState<T> {
  const [state, setState] = useState<{ key: string; data?: T; error?: Error }>({ key });
  const [reloadCount, setReloadCount] = useState(0);
  const reload = () => setReloadCount((count) => count + 1);

  useEffect(() => {
    const abortController = new AbortController();
    const reloadWhenVisible = () =>
      document.hidden
        ? document.addEventListener("visibilitychange", reload, { signal: abortController.signal })
        : reload();
    let timer = setTimeout(
      () => applyResult({ error: new ApiError(0, "The server is not answering.") }),
      LOAD_TIMEOUT_MS,
    );
    function applyResult(result: { data?: T; error?: Error }) {
      if (abortController.signal.aborted) return;
      const isRetryable = result.error instanceof ApiError && result.error.isRetryable;
      setState((previous) => ({
        key,
        data: isRetryable && previous.key === key ? previous.data : undefined,
        ...result,
      }));
      clearTimeout(timer);
      if (isRetryable) timer = setTimeout(reload, RETRY_DELAY_MS);
      else if (pollIntervalMs) timer = setTimeout(reloadWhenVisible, pollIntervalMs);
    }
    load(abortController.signal).then(
      (data) => applyResult({ data }),
      (error) => applyResult({ error }),
    );
    return () => {
      abortController.abort();
      clearTimeout(timer);
    };
  }, [key, reloadCount, pollIntervalMs]);

  return state.key === key ? { data: state.data, error: state.error, reload } : { reload };
}

/** Loads the resource at url with useLoad. */
export const useGet = <T>(url: string, pollIntervalMs?: number): LoadState<T> =>
  useLoad(url, (signal) => api.get<T>(url, signal), pollIntervalMs);

/** Loads every page of the list at url. Use it only for short lists. */
export const useAllPages = <T>(url: string, pollIntervalMs?: number): LoadState<T[]> =>
  useLoad(url, (signal) => api.getAllPages<T>(url, signal), pollIntervalMs);

export const useWards = (): LoadState<Ward[]> => useAllPages("/wards");

/** Calls resource.reload delayMs after dependency changes. The previous data stays visible during the reload. */
export function useReloadOnChange(resource: { reload(): void }, dependency: unknown, delayMs = 0): void {
  const previousDependency = useRef(dependency);
  useEffect(() => {
    if (previousDependency.current === dependency) return;
    previousDependency.current = dependency;
    const timer = setTimeout(resource.reload, delayMs);
    return () => clearTimeout(timer);
  }, [dependency]);
}

export interface PagedLoadState<T> extends LoadState<T[]> {
  pageNumber: number;
  /** goToNextPage and goToPreviousPage are undefined if that page does not exist. */
  goToNextPage?(): void;
  goToPreviousPage?(): void;
}

/** Loads the list at url in pages of limit items. Pass the result to Pager. */
export function usePagedList<T>(url: string, limit = 50, pollIntervalMs?: number): PagedLoadState<T> {
  const [cursorHistory, setCursorHistory] = useState({ url, cursors: [] as string[] });
  const cursors = cursorHistory.url === url ? cursorHistory.cursors : [];
  const { data, error, reload } = useGet<ListPage<T>>(
    withQuery(url, { limit, cursor: cursors.at(-1) }),
    pollIntervalMs,
  );
  const nextCursor = data?.next;
  return {
    data: data?.items,
    error,
    reload,
    pageNumber: cursors.length + 1,
    goToNextPage: nextCursor ? () => setCursorHistory({ url, cursors: [...cursors, nextCursor] }) : undefined,
    goToPreviousPage: cursors.length ? () => setCursorHistory({ url, cursors: cursors.slice(0, -1) }) : undefined,
  };
}

export interface AsyncAction {
  /** Runs task unless another is still running, and stores anything that it throws in error. */
  run(task: () => unknown): Promise<void>;
  isBusy: boolean;
  error?: Error;
}

export function useAsyncAction(): AsyncAction {
  const [state, setState] = useState<{ isBusy: boolean; error?: Error }>({ isBusy: false });
  const isRunning = useRef(false);
  async function run(task: () => unknown) {
    if (isRunning.current) return;
    isRunning.current = true;
    setState({ isBusy: true });
    try {
      await task();
      setState({ isBusy: false });
    } catch (error) {
      setState({ isBusy: false, error: error as Error });
    }
    isRunning.current = false;
  }
  return { ...state, run };
}

/** Returns a function that reports whether the component is mounted, so that a late response can skip navigation. */
export function useIsMounted(): () => boolean {
  const isMounted = useRef(true);
  useLayoutEffect(
    () => () => {
      isMounted.current = false;
    },
    [],
  );
  return () => isMounted.current;
}

/** Returns value once it has been unchanged for delayMs, as for search-as-you-type. */
export function useDebouncedValue<T>(value: T, delayMs = 200): T {
  const [debouncedValue, setDebouncedValue] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setDebouncedValue(value), delayMs);
    return () => clearTimeout(timer);
  }, [value, delayMs]);
  return debouncedValue;
}
