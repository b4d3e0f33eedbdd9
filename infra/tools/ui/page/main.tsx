import { type JSX, render } from "preact";
import { useContext, useEffect, useLayoutEffect, useRef } from "preact/hooks";
import type { Settings } from "../protocol.ts";
import { Actions } from "./action.tsx";
import { takeSecret, usePolling } from "./api.ts";
import { FleetView } from "./fleet.tsx";
import { LeaseView } from "./lease.tsx";
import { LeasesView } from "./leases.tsx";
import { NodeView } from "./node.tsx";
import { Alert, Empty, Heading, Loading } from "./parts.tsx";
import { RecordView } from "./record.tsx";
import { go, Here, hrefOf, useCluster, useRoute } from "./route.tsx";
import { SearchView } from "./search.tsx";
import { SessionsView } from "./sessions.tsx";
import { Text } from "./text.tsx";

const TABS = { "/": "Fleet", "/sessions": "Sessions", "/leases": "Leases" };
const VIEWS: Record<string, () => JSX.Element> = {
  "/": FleetView,
  "/node": NodeView,
  "/sessions": SessionsView,
  "/leases": LeasesView,
  "/lease": LeaseView,
  "/record": RecordView,
  "/search": SearchView,
};

function NoView(): JSX.Element {
  return (
    <>
      <Heading name="Not found" />
      <Empty title="There is no such page">
        <a href={hrefOf("/")}>Go to the fleet</a>
      </Empty>
    </>
  );
}

function onSearch(event: SubmitEvent): void {
  event.preventDefault();
  const q = (event.currentTarget as HTMLFormElement).querySelector("input")?.value;
  if (q) go(hrefOf("/search", { q }));
}

/** Whatever is left in the box is the cluster that is shown. */
function ClusterBox(): JSX.Element {
  const { path, cluster } = useContext(Here);
  function change({ currentTarget: box }: { currentTarget: HTMLInputElement }): void {
    box.value = box.value.trim() || cluster;
    if (box.value !== cluster) go(hrefOf(path in TABS ? path : "/", { cluster: box.value }));
  }
  return (
    <label class="cluster">
      Cluster
      <input key={cluster} defaultValue={cluster} onChange={change} spellcheck={false} autocapitalize="off" />
    </label>
  );
}

function Bar(): JSX.Element {
  const { path, params } = useContext(Here);
  const search = useRef<HTMLInputElement>(null);
  useEffect(() => {
    const onKey = (event: KeyboardEvent): void => {
      if (event.key !== "/" || (event.target as Element).closest("input, dialog")) return;
      event.preventDefault();
      search.current?.select();
      search.current?.focus();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);
  return (
    <header class="bar-top">
      <a class="skip" href="#main">
        Skip to the content
      </a>
      <span class="brand">
        <img src="/icon.svg" alt="" width="22" height="22" />
        Tenure
      </span>
      <nav aria-label="Views">
        {Object.entries(TABS).map(([to, name]) => (
          <a key={to} href={hrefOf(to)} aria-current={path === to ? "page" : undefined}>
            {name}
          </a>
        ))}
      </nav>
      <form class="search" onSubmit={onSearch}>
        <input
          key={params.q}
          ref={search}
          type="search"
          defaultValue={params.q}
          aria-label="Search"
          placeholder="Key or lease name"
        />
      </form>
      <ClusterBox />
    </header>
  );
}

function App(): JSX.Element {
  const route = useRoute();
  const { data: settings, problem } = usePolling<Settings>("settings");
  const main = useRef<HTMLElement>(null);
  const { cluster, id, key, name, q, set } = route.params;
  const subject = JSON.stringify([route.path, cluster, id, key, name, q, set]);
  // As after a real navigation, the keyboard starts again at the top of the new view.
  useLayoutEffect(() => {
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [subject]);
  useCluster(cluster ?? settings?.cluster);
  if (!settings) return <main>{problem ? <Alert problem={problem} /> : <Loading />}</main>;
  const View = VIEWS[route.path] ?? NoView;
  return (
    <Here.Provider value={{ ...settings, ...route, cluster: cluster ?? settings.cluster }}>
      <Actions>
        {(results) => (
          <>
            <Bar />
            <main id="main" ref={main} tabIndex={-1}>
              {results}
              <View key={subject} />
            </main>
            <footer>
              <Text of={`Calling ${settings.target}. Press / to search.`} />
              {!settings.allowsActions && <span>Read-only. Start with --allow-actions to make changes.</span>}
            </footer>
          </>
        )}
      </Actions>
    </Here.Provider>
  );
}

await takeSecret();
addEventListener("hashchange", takeSecret);
render(<App />, document.body);
