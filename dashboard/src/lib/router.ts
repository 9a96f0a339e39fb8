import type { ComponentType } from "preact";
import { Observable } from "./observable";
import type { Permission } from "./session";

/** The routes and navigation entries that each src/areas/NAME/index.tsx exports by default. */
export interface FeatureArea {
  routes: Route[];
  nav?: NavEntry[];
}

export interface Route {
  /** A path pattern, such as "/patients/:id". If several match, the one with the fewest parameters wins. */
  path: string;
  permission: Permission;
  page: ComponentType<PageProps>;
}

export interface PageProps {
  /** The values of the route pattern's parameters, URL-decoded. */
  params: Record<string, string>;
  query: URLSearchParams;
}

/** A link in the top bar. It is marked as current on its path and those under it. */
export interface NavEntry {
  label: string;
  path: string;
  permission: Permission;
  /** The sort position in the top bar, lowest first. A role's first permitted entry is its home page. */
  order: number;
}

function parseLocationHash() {
  const [path = "", ...query] = location.hash.slice(1).split("?");
  return { path: path || "/", query: new URLSearchParams(query.join("?")) };
}

/** The path and query of the URL's hash, updated on each hashchange event. */
export const currentLocation = new Observable(parseLocationHash());
addEventListener("hashchange", () => currentLocation.set(parseLocationHash()));

/** Navigates to path, such as "/patients/7?tab=charts", and adds a history entry. */
export function navigateTo(path: string): void {
  location.hash = path;
}

/** Navigates to path, and replaces the current history entry. */
export function redirectTo(path: string): void {
  location.replace(`#${path}`);
}

export function matchRoute(
  routes: Route[],
  path: string,
): { route: Route; params: Record<string, string> } | undefined {
  const segments = path.split("/");
  const matches = routes.flatMap((route) => {
    const pattern = route.path.split("/");
    const params: Record<string, string> = {};
    const matchesSegment = (patternSegment: string, i: number) => {
      if (!patternSegment.startsWith(":")) return patternSegment === segments[i];
      params[patternSegment.slice(1)] = decodeSegment(segments[i] ?? "");
      return params[patternSegment.slice(1)] !== "";
    };
    return pattern.length === segments.length && pattern.every(matchesSegment) ? [{ route, params }] : [];
  });
  return matches.sort((a, b) => Object.keys(a.params).length - Object.keys(b.params).length)[0];
}

function decodeSegment(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return ""; // a malformed escape matches no route
  }
}
