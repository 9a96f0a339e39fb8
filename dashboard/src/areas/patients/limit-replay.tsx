import "./limit-replay.css";
import { useEffect, useRef, useState } from "preact/hooks";
import { encodePath, postForJsonLines, withQuery } from "@/lib/api";
import { DAY, getServerTime, toMillis } from "@/lib/clock";
import { formatNumber, MIN_BED_DAYS_FOR_RATE, PRIORITY_LABELS } from "@/lib/counts";
import { formatDateTime, formatDuration, toSentence } from "@/lib/format";
import { formatValue, getDisplayUnit } from "@/lib/measures";
import type { Schemas } from "@/lib/types";
import { Badge, Button, ErrorNotice, FormValues, Notice, SegmentedControl, Table } from "@/ui";
import { toTimestamp } from "./records";

type ReplayResult = Schemas["LimitreplayResult"];
type ReplayState = { progress?: number; result?: ReplayResult; error?: Error };

const PERIOD_OPTIONS: [number, string][] = [
  [1, "24 hours"],
  [7, "7 days"],
  [30, "30 days"],
];

interface LimitReplayProps {
  /** The path of the ward's limits. */
  limitsUrl: string;
  /** Returns the body that saving the form would send. */
  readProposal(formValues: FormValues): object;
}

/** Replays the ward's history under the unsaved limits of the form that contains it. */
export function LimitReplay({ limitsUrl, readProposal }: LimitReplayProps) {
  const sectionRef = useRef<HTMLElement>(null);
  const abortControllerRef = useRef<AbortController | undefined>(undefined);
  const [dayCount, setDayCount] = useState(7);
  const [{ progress, result, error }, setState] = useState<ReplayState>({});

  function clearReplay() {
    abortControllerRef.current?.abort();
    setState({});
  }
  // A result describes the limits that were replayed, so any edit discards it.
  useEffect(() => {
    const form = sectionRef.current?.closest("form");
    form?.addEventListener("input", clearReplay);
    return () => {
      form?.removeEventListener("input", clearReplay);
      abortControllerRef.current?.abort();
    };
  }, []);

  async function runReplay() {
    const form = sectionRef.current?.closest("form");
    if (!form?.reportValidity()) return;
    abortControllerRef.current = new AbortController();
    const { signal } = abortControllerRef.current;
    const url = withQuery(`${limitsUrl}/replay`, { from: toTimestamp(getServerTime() - dayCount * DAY) });
    const proposal = readProposal(new FormValues(form));
    setState({ progress: 0 });
    try {
      for await (const update of postForJsonLines<Schemas["LimitReplayUpdate"]>(url, proposal, signal)) {
        if (update.error) throw new Error(toSentence(update.error));
        if (update.result) return setState({ result: update.result });
        setState({ progress: update.progress });
      }
      throw new Error("The replay stopped before it finished. Try again.");
    } catch (caught) {
      if (!signal.aborted) setState({ error: caught as Error });
    }
  }

  return (
    <section ref={sectionRef} class="stack patients-replay" aria-label="Replay">
      <div>
        <h3>Try these limits before you save them</h3>
        <p class="muted">A replay passes the ward's past readings through the alert rules. It changes nothing.</p>
      </div>
      {progress === undefined ? (
        <div key="start" class="row">
          <SegmentedControl
            label="History to replay"
            value={dayCount}
            options={PERIOD_OPTIONS}
            onChange={(count) => {
              setDayCount(count);
              clearReplay();
            }}
          />
          <Button onClick={() => void runReplay()}>Replay history</Button>
        </div>
      ) : (
        <div key="progress" class="row">
          <progress aria-label="Replay progress" value={progress} />
          <span class="tabular-figures">{Math.floor(100 * progress)}%</span>
          <Button onClick={clearReplay}>Cancel replay</Button>
        </div>
      )}
      <ErrorNotice error={error} />
      {result && <ReplayComparison result={result} />}
    </section>
  );
}

function ReplayComparison({ result }: { result: ReplayResult }) {
  const { current, proposed, bed_days, missed, downgraded, episodes } = result;
  if (result.readings === 0) return <Notice>The ward has no readings in this period.</Notice>;
  const rateRow = {
    message: "Alerts a bed a day",
    current: current.total / bed_days,
    proposed: proposed.total / bed_days,
  };
  const rows = [
    { message: "All threshold alerts", current: current.total, proposed: proposed.total },
    ...(bed_days >= MIN_BED_DAYS_FOR_RATE ? [rateRow] : []),
    { message: "High priority", current: current.high, proposed: proposed.high },
    { message: "Times sounded, with reminders", current: current.soundings, proposed: proposed.soundings },
    ...result.by_cause,
  ];
  return (
    <>
      <Table
        label="Replayed alerts"
        rows={rows}
        getRowKey={(_, index) => index}
        emptyState={null}
        columns={[
          { title: "Alerts", renderCell: (row) => row.message },
          { title: "Limits in force", kind: "number", renderCell: (row) => formatNumber(row.current) },
          { title: "These limits", kind: "number", renderCell: (row) => formatNumber(row.proposed) },
        ]}
      />
      {missed + downgraded === 0 ? (
        <Notice tone="good">These limits would have missed no episode that the limits in force alert on.</Notice>
      ) : (
        <Notice tone="caution">
          {`Episodes missed: ${formatNumber(missed)}. Episodes given a lower priority: ${formatNumber(downgraded)}.`}{" "}
          {missed + downgraded > episodes.length && `The ${episodes.length} most urgent and longest are listed.`}
        </Notice>
      )}
      <EpisodeTable episodes={episodes} />
    </>
  );
}

function EpisodeTable({ episodes }: { episodes: ReplayResult["episodes"] }) {
  return (
    <Table
      label="Missed episodes"
      rows={episodes}
      getRowKey={(_, index) => index}
      emptyState={null}
      columns={[
        { title: "Episode", renderCell: ({ message, priority }) => <Badge tone={priority}>{message}</Badge> },
        {
          title: "Worst value",
          renderCell: ({ measure = "", value }) => `${formatValue(measure, value)} ${getDisplayUnit(measure)}`,
        },
        {
          title: "With these limits",
          renderCell: ({ proposed_priority }) => (proposed_priority ? PRIORITY_LABELS[proposed_priority] : "Missed"),
        },
        { title: "Began", renderCell: ({ from }) => formatDateTime(from) },
        { title: "Lasted", renderCell: ({ from, to }) => formatDuration(toMillis(to) - toMillis(from)) },
        {
          title: "Bed",
          // The chart opens in a new tab, so that the unsaved limits are kept.
          renderCell: ({ patient, bed = "–" }) =>
            patient ? (
              <a href={encodePath`#/patients/${patient}`} target="_blank" rel="noopener">
                {bed}
              </a>
            ) : (
              bed
            ),
        },
      ]}
    />
  );
}
