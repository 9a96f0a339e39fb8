import { toSentence } from "./format";
import { Observable } from "./observable";
import type { Schemas } from "./types";

export const API_BASE_PATH = "/api/v1";

/** A failed API request, with a message for the user. status is the HTTP status, or 0 if there was no response. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }

  /** True if repeating the request may succeed: there was no response, or the status was 429 or 5xx. */
  get isRetryable(): boolean {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** One page of a paginated list. next is the cursor of the following page. */
export interface ListPage<T> {
  items: T[];
  next?: string;
}

/** Counts 401 responses. The session module subscribes to it, and rechecks the session after each. */
export const unauthorizedCount = new Observable(0);

/** A template tag that URL-encodes each interpolated value, as in encodePath`/patients/${id}`. */
export const encodePath = (parts: TemplateStringsArray, ...values: (string | number)[]): string =>
  String.raw({ raw: parts }, ...values.map(encodeURIComponent));

/** Appends query to url, omitting parameters that are null, undefined or empty. */
export function withQuery(url: string, query: Record<string, string | number | boolean | null | undefined>): string {
  const definedParameters = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const text = new URLSearchParams(definedParameters.map(([name, value]) => [name, String(value)])).toString();
  return text ? `${url}${url.includes("?") ? "&" : "?"}${text}` : url;
}

/**
 * Sends a request under API_BASE_PATH, and throws an ApiError on failure. A Blob body is sent raw, any other as JSON.
 */
async function sendRequest(
  method: string,
  url: string,
  body?: unknown,
  signal?: AbortSignal,
  headers?: Record<string, string>,
): Promise<Response> {
  const init: RequestInit = { method, signal, headers };
  if (body instanceof Blob) {
    init.body = body;
  } else if (body !== undefined) {
    init.body = JSON.stringify(body);
    init.headers = { ...headers, "Content-Type": "application/json" };
  }
  const response = await fetch(API_BASE_PATH + url, init).catch(throwUnreachable);
  if (response.ok) return response;
  if (response.status === 401 && url !== "/session") unauthorizedCount.set(unauthorizedCount.value + 1);
  throw new ApiError(response.status, await readErrorMessage(response));
}

function throwUnreachable(): never {
  throw new ApiError(0, "The server cannot be reached. Check the network, and try again.");
}

/** Returns the message of an RFC 9457 problem response, or the status if the body is not one, as from a proxy. */
async function readErrorMessage(response: Response): Promise<string> {
  const problem: Schemas["V2ErrorModel"] = await response.json().catch(() => ({}));
  const fieldErrors = problem.errors?.map((fieldError) =>
    [fieldError.location?.replace(/^\w+\.?/, ""), fieldError.message].filter(Boolean).join(": "),
  );
  return toSentence(fieldErrors?.join("; ") || problem.detail || `the server answered with status ${response.status}`);
}

async function requestJson<T>(method: string, url: string, body?: unknown, signal?: AbortSignal): Promise<T> {
  const text = await (await sendRequest(method, url, body, signal)).text().catch(throwUnreachable);
  return text ? JSON.parse(text) : (undefined as T);
}

/** Fetches the resource at url, and returns it with its ETag. */
export async function getWithEtag<T>(url: string): Promise<{ value: T; etag: string }> {
  const response = await sendRequest("GET", url);
  return { value: await response.json().catch(throwUnreachable), etag: response.headers.get("ETag") ?? "" };
}

/** Sends body with the precondition headers. It throws an ApiError with status 412 if the precondition fails. */
export async function saveConditionally(
  method: string,
  url: string,
  body: object,
  precondition: Record<string, string>,
): Promise<void> {
  await (await sendRequest(method, url, body, undefined, precondition)).text().catch(throwUnreachable);
}

/** Posts body, and yields each line of the response as JSON when it arrives. */
export async function* postForJsonLines<T>(url: string, body: unknown, signal: AbortSignal): AsyncGenerator<T> {
  const response = await sendRequest("POST", url, body, signal);
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  while (reader) {
    const { done, value } = await reader.read().catch(throwUnreachable);
    if (done) return;
    const lines = (partialLine + value).split("\n");
    partialLine = lines.pop() ?? "";
    for (const line of lines) yield JSON.parse(line);
  }
}

export const api = {
  get: <T>(url: string, signal?: AbortSignal) => requestJson<T>("GET", url, undefined, signal),
  post: <T = void>(url: string, body?: unknown, signal?: AbortSignal) => requestJson<T>("POST", url, body, signal),
  /** Sends an unconditional PUT, as for a password. Save a resource that has an ETag with ResourceEditor instead. */
  put: <T = void>(url: string, body?: unknown, signal?: AbortSignal) => requestJson<T>("PUT", url, body, signal),
  delete: <T = void>(url: string, signal?: AbortSignal) => requestJson<T>("DELETE", url, undefined, signal),

  /** Fetches every page of the list at url, and returns all the items. */
  async getAllPages<T>(url: string, signal?: AbortSignal): Promise<T[]> {
    const items: T[] = [];
    let cursor: string | undefined;
    do {
      const page = await requestJson<ListPage<T>>("GET", withQuery(url, { cursor }), undefined, signal);
      items.push(...page.items);
      cursor = page.next;
    } while (cursor);
    return items;
  },
};

/** Makes the browser download contents as a file called name. */
export function saveFile(name: string, contents: Blob): void {
  const link = Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(contents) });
  link.click();
  URL.revokeObjectURL(link.href);
}
