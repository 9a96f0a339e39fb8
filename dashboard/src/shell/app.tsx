import "./shell.css";
import { render } from "preact";
import { useEffect } from "preact/hooks";
import { loadCatalog, measureCatalog } from "@/lib/catalog";
import { SECOND, sleep } from "@/lib/clock";
import { toSentence } from "@/lib/format";
import { useObservable } from "@/lib/observable";
import { currentLocation, type FeatureArea, matchRoute, type NavEntry, type Route, redirectTo } from "@/lib/router";
import { boardWardId, currentSession, hasPermission, refreshSession } from "@/lib/session";
import { useAlarmTone } from "@/lib/sound";
import { EmptyState, LinkButton, Page, showToast, ToastContainer } from "@/ui";
import { accessLossCount, startAccessChecks } from "./access-check";
import { AccountButton } from "./account";
import { BoardStoppedBanner, EmergencyAccessBanners } from "./banners";
import { ErrorBoundary } from "./error-boundary";
import { IdleWarning, startIdleMonitor } from "./idle";
import { BrandLink, FirstAdminPage, SignInPage } from "./sign-in";
import { pollForUpgrade, ReloadButton } from "./upgrade";

export async function startApp(areas: FeatureArea[]): Promise<void> {
  const routes = areas.flatMap((area) => area.routes);
  const navEntries = areas.flatMap((area) => area.nav ?? []).sort((a, b) => a.order - b.order);
  const root = document.getElementById("app") as HTMLElement;

  // Retries until the server responds, because a display may boot before the server does.
  for (await refreshSession(); currentSession.value === undefined; await refreshSession()) {
    render(<ServerUnreachablePage />, root);
    await sleep(2 * SECOND);
  }
  // A failed sign-in link or single sign-on keeps the previous session, which may be another user's, so warn about it.
  const error = currentLocation.value.path === "/sign-in" && currentLocation.value.query.get("error");
  if (error && currentSession.value)
    showToast(`${toSentence(error)} You are still signed in as ${currentSession.value.name}.`, "danger");
  currentSession.subscribe((session) => session && !measureCatalog.value?.size && loadCatalog());
  startIdleMonitor();
  startAccessChecks();
  pollForUpgrade();
  render(
    <>
      <BoardStoppedBanner />
      <App routes={routes} navEntries={navEntries} />
    </>,
    root,
  );
}

function ServerUnreachablePage() {
  const { path } = currentLocation.value;
  // A board or a phone that has been reloaded must still sound an alarm.
  useAlarmTone(path.startsWith("/wards/") || path === "/my-patients" ? "lost" : undefined);
  return <EmptyState title="The server cannot be reached">This page will keep trying.</EmptyState>;
}

function App({ routes, navEntries }: { routes: Route[]; navEntries: NavEntry[] }) {
  const session = useObservable(currentSession);
  const { path } = useObservable(currentLocation);
  const wardId = useObservable(boardWardId);
  const lossCount = useObservable(accessLossCount);
  if (!session) return <SignInPage />;
  if (session.no_users) return <FirstAdminPage />;

  const permittedEntries = navEntries.filter((entry) => hasPermission(entry.permission));
  const currentEntry = permittedEntries.findLast((entry) => `${path}/`.startsWith(`${entry.path}/`));
  return (
    <>
      <header class="topbar">
        <button type="button" class="button skip" onClick={() => document.querySelector("main")?.focus()}>
          Skip to content
        </button>
        <BrandLink />
        <nav aria-label="Main">
          {permittedEntries.map((entry) => (
            <a key={entry.path} href={`#${entry.path}`} aria-current={entry === currentEntry ? "page" : undefined}>
              {entry.label}
            </a>
          ))}
        </nav>
        {!wardId && <ReloadButton />}
        <AccountButton />
      </header>
      <EmergencyAccessBanners />
      {/* The key remounts the page when the user or their access changes, which discards loaded data. */}
      <main key={`${session.role} ${session.user} ${lossCount}`} tabIndex={-1}>
        <RouteOutlet routes={routes} homePath={permittedEntries[0]?.path} />
      </main>
      <IdleWarning />
      <ToastContainer />
    </>
  );
}

function RouteOutlet({ routes, homePath }: { routes: Route[]; homePath?: string }) {
  const { path, query } = useObservable(currentLocation);
  const routeMatch = matchRoute(routes, path);
  const isAllowed = routeMatch && hasPermission(routeMatch.route.permission);
  const redirectPath = path === "/sign-in" ? "/" : path === "/" && !isAllowed && homePath;
  useEffect(() => {
    if (redirectPath) redirectTo(redirectPath);
  }, [redirectPath]);
  useEffect(() => {
    if (measureCatalog.value) loadCatalog(); // another user may have defined a measure since the previous page
  }, [path]);
  if (!useObservable(measureCatalog) || redirectPath) return null;

  if (isAllowed) {
    // The key remounts the page for each path, so that one patient's state never appears on another's page.
    return (
      <ErrorBoundary key={path}>
        <routeMatch.route.page params={routeMatch.params} query={query} />
      </ErrorBoundary>
    );
  }
  return (
    <Page title={routeMatch ? "Not allowed" : "Not found"} narrow>
      <EmptyState
        title={routeMatch ? "Your role does not allow this page" : "There is no page at this address"}
        action={<LinkButton href="#/">Go to the start</LinkButton>}
      />
    </Page>
  );
}
