import { getServerTime, MINUTE, SECOND, toMillis, useServerTime } from "@/lib/clock";
import { formatCount, toSentence } from "@/lib/format";
import { useAllPages } from "@/lib/load";
import type { Schemas } from "@/lib/types";
import { AsyncContent, Badge, Card, EmptyState, RelativeTime, Table } from "@/ui";

type Hl7Feed = Schemas["ExchangeFeed"];

const QUIET_THRESHOLD_MS = 15 * MINUTE;
/** The maximum that the server reports for a feed's parked message count. */
const MAX_PARKED_COUNT = 100;

export function FeedsCard() {
  const feeds = useAllPages<Hl7Feed>("/hl7/feeds", 2 * SECOND);
  return (
    <Card title="Feeds">
      <AsyncContent state={feeds}>
        {(rows) => (
          <Table
            label="Feeds"
            rows={rows}
            getRowKey={(feed) => `${feed.direction}/${feed.name}`}
            emptyState={
              <EmptyState title="No feeds yet">
                Start the server with --mllp to take messages in, or --results to send vital signs out.
              </EmptyState>
            }
            columns={[
              {
                title: "Feed",
                renderCell: (feed) => (
                  <>
                    <strong class="interfaces-wrap">{feed.name}</strong>
                    <div class="muted">
                      {feed.direction === "in" ? "From" : "To"} {feed.address}
                    </div>
                  </>
                ),
              },
              { title: "State", renderCell: (feed) => <FeedHealth feed={feed} /> },
              {
                title: "Last message",
                hideOnPhone: true,
                renderCell: (feed) => (feed.last ? <RelativeTime time={feed.last} /> : "None yet"),
              },
              {
                title: "Messages",
                kind: "number",
                hideOnPhone: true,
                renderCell: (feed) => feed.messages.toLocaleString("en-GB"),
              },
            ]}
          />
        )}
      </AsyncContent>
    </Card>
  );
}

function FeedHealth({ feed }: { feed: Hl7Feed }) {
  useServerTime();
  if (feed.direction === "in") {
    const isQuiet = getServerTime() - toMillis(feed.last ?? 0) > QUIET_THRESHOLD_MS;
    return isQuiet ? <Badge tone="caution">Quiet</Badge> : <Badge tone="good">Receiving</Badge>;
  }
  return (
    <>
      {feed.problem ? (
        <Badge tone="danger">Held up</Badge>
      ) : feed.parked ? (
        <Badge tone="danger">Results refused</Badge>
      ) : (
        <Badge tone="good">{feed.waiting ? "Sending" : "Up to date"}</Badge>
      )}
      {feed.waiting && feed.oldest && (
        <div>
          {formatCount(feed.waiting, "message")} waiting, the oldest from <RelativeTime time={feed.oldest} />
        </div>
      )}
      {feed.parked && (
        <div>
          {feed.parked >= MAX_PARKED_COUNT && "At least "}
          {formatCount(feed.parked, "message")} refused by the receiver, and parked
        </div>
      )}
      {feed.problem && <div class="muted interfaces-wrap">{toSentence(feed.problem)}</div>}
    </>
  );
}
