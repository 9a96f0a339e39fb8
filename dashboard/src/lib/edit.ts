// Saves edited resources with optimistic concurrency, so that another user's changes are not overwritten.
import { ApiError, getWithEtag, saveConditionally } from "./api";

type FieldMap = Record<string, unknown>;

const MAX_SAVE_ATTEMPTS = 3;

/** A field that another user changed after the form was opened. */
export interface ConcurrentChange {
  path: string[];
  before: unknown;
  after: unknown;
  /** True if this form also changed the field, to a different value. */
  isOverridden: boolean;
}

/** Thrown by ResourceEditor.save when the resource has concurrent changes that the user has not reviewed. */
export class StaleSaveError extends Error {
  constructor(readonly changes: ConcurrentChange[]) {
    super("Someone else changed this while you were editing.");
  }
}

const isObject = (value: unknown): value is FieldMap => typeof value === "object" && !!value && !Array.isArray(value);
const toFields = (value: unknown): FieldMap => (isObject(value) ? value : {});
const toArray = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);
const listFieldNames = (...values: unknown[]) => [...new Set(values.flatMap((value) => Object.keys(toFields(value))))];

/** Serializes value so that equal values give equal strings. Empty values all give "", because the API omits them. */
export function toCanonicalJson(value: unknown): string {
  if (Array.isArray(value)) return value.length ? JSON.stringify(value.map(toCanonicalJson)) : "";
  if (!isObject(value)) return value || value === 0 ? JSON.stringify(value) : "";
  const names = Object.keys(value).filter((name) => toCanonicalJson(value[name]));
  return toCanonicalJson(names.sort().map((name) => [name, value[name]]));
}

const isEqual = (a: unknown, b: unknown) => toCanonicalJson(a) === toCanonicalJson(b);

/** Returns the items of list that are not in other, compared by value. */
export function subtractItems(list: unknown, other: unknown): unknown[] {
  const excluded = new Set(toArray(other).map(toCanonicalJson));
  return toArray(list).filter((item) => !excluded.has(toCanonicalJson(item)));
}

function listChanges(before: unknown, after: unknown, edited: unknown, path: string[]): ConcurrentChange[] {
  if (isEqual(before, after)) return [];
  if (isObject(before) || isObject(after)) {
    return listFieldNames(before, after).flatMap((name) =>
      listChanges(toFields(before)[name], toFields(after)[name], toFields(edited)[name], [...path, name]),
    );
  }
  const isOverridden = !Array.isArray(edited) && !isEqual(edited, before) && !isEqual(edited, after);
  return [{ path, before, after, isOverridden }];
}

/** A three-way merge: applies to current the differences between original and edited. */
function mergeValues(original: unknown, current: unknown, edited: unknown): unknown {
  if (isEqual(original, current)) return edited;
  if (isEqual(original, edited)) return current;
  if (Array.isArray(current) || Array.isArray(edited)) {
    const retained = subtractItems(current, subtractItems(original, edited));
    return [...retained, ...subtractItems(subtractItems(edited, original), retained)];
  }
  if (!isObject(current) && !isObject(edited)) return edited;
  return Object.fromEntries(
    listFieldNames(current, edited).map((name) => [
      name,
      mergeValues(toFields(original)[name], toFields(current)[name], toFields(edited)[name]),
    ]),
  );
}

/** Saves one form's edits to a resource with an If-Match precondition, merging concurrent changes. */
export class ResourceEditor {
  private readonly original: FieldMap;
  /** The newest state of the resource that the user has been shown. */
  private lastReviewed: FieldMap;

  /** original is the resource as the form shows it, or undefined if the form creates one. */
  constructor(original?: object) {
    this.original = toFields(original);
    this.lastReviewed = this.original;
  }

  /**
   * Throws a StaleSaveError if a field of body has changed on the server. Called again, it saves the user's edits on top
   * of those changes. body must name every field that the form edits, even one whose value is undefined.
   */
  async save(url: string, body: object, method: "PUT" | "PATCH" = "PUT"): Promise<void> {
    const edited = toFields(body);
    const names = Object.keys(edited);
    for (let attempt = 1; ; attempt++) {
      const { value: current, etag } = await getWithEtag<FieldMap>(url);
      if (names.some((name) => !isEqual(this.lastReviewed[name], current[name]))) {
        this.lastReviewed = current;
        throw new StaleSaveError(
          names.flatMap((name) => listChanges(this.original[name], current[name], edited[name], [name])),
        );
      }
      const merged = names.map((name) => [name, mergeValues(this.original[name], current[name], edited[name])]);
      try {
        return await saveConditionally(method, url, Object.fromEntries(merged), { "If-Match": etag });
      } catch (error) {
        if (!isPreconditionFailure(error) || attempt === MAX_SAVE_ATTEMPTS) throw error;
      }
    }
  }
}

const isPreconditionFailure = (error: unknown) => error instanceof ApiError && error.status === 412;

/** Creates a resource by PUT. If it exists already, throws an error with existsMessage. */
export async function createResource(url: string, body: object, existsMessage: string): Promise<void> {
  try {
    await saveConditionally("PUT", url, body, { "If-None-Match": "*" });
  } catch (error) {
    throw isPreconditionFailure(error) ? new Error(existsMessage) : error;
  }
}
