// User preferences, stored in localStorage. They must contain no patient data.
import { Observable } from "./observable";

function createPreference<T extends string>(name: string, defaultValue: T): Observable<T> {
  const key = `wardwire.${name}`;
  const preference = new Observable((localStorage.getItem(key) as T | null) ?? defaultValue);
  preference.subscribe((value) => localStorage.setItem(key, value));
  return preference;
}

export const temperatureUnit = createPreference<"C" | "F">("temperature", "C");
export const themePreference = createPreference<"system" | "light" | "dark">("theme", "system");
export const lastWardId = createPreference<string>("ward", "");

/** The resolved theme. Canvas charts subscribe to it to reload their colours. */
export const activeTheme = new Observable<"light" | "dark">("light");

const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  const systemTheme = darkSchemeQuery.matches ? "dark" : "light";
  const resolvedTheme = themePreference.value === "system" ? systemTheme : themePreference.value;
  document.documentElement.dataset.theme = resolvedTheme;
  activeTheme.set(resolvedTheme);
}

themePreference.subscribe(applyTheme);
darkSchemeQuery.addEventListener("change", applyTheme);
