import { useState } from "preact/hooks";
import { api, encodePath, withQuery } from "@/lib/api";
import { formatCount, formatDate, formatTimeWithSeconds, toSentence } from "@/lib/format";
import { useGet, usePagedList } from "@/lib/load";
import type { Schemas } from "@/lib/types";
import {
  AsyncContent,
  Badge,
  Button,
  Card,
  DescriptionList,
  Dialog,
  EmptyState,
  FormDialog,
  Notice,
  Pager,
  SegmentedControl,
  type StatusTone,
  showToast,
  Table,
} from "@/ui";

type MessageState = MessageSummary["state"];

type MessageSummary = Schemas["ExchangeSummary"];

const MESSAGE_STATE_BADGES: Record<MessageState, [label: string, tone: StatusTone]> = {
  done: ["Done", "good"],
  ignored: ["Ignored", "neutral"],
  parked: ["Parked", "caution"],
  dismissed: ["Dismissed", "neutral"],
  waiting: ["Waiting", "info"],
};

const MessageStateBadge = ({ state }: { state: MessageState }) => (
  <Badge tone={MESSAGE_STATE_BADGES[state][1]}>{MESSAGE_STATE_BADGES[state][0]}</Badge>
);
const formatMessageType = (summary: MessageSummary) => summary.type || "Unreadable";
const formatMessageTime = (summary: MessageSummary) =>
  `${formatDate(summary.time)}, ${formatTimeWithSeconds(summary.time)}`;
const retryMessage = (summary: MessageSummary) =>
  api.post<MessageSummary>(encodePath`/hl7/messages/${summary.id}/retry`);

/** Returns the toast for a batch of retries, given each message's new state. "waiting" does not count as success. */
function describeRetries(outcomes: MessageState[]): [text: string, tone: StatusTone] {
  const countState = (state: MessageState) => outcomes.filter((outcome) => outcome === state).length;
  const total = formatCount(outcomes.length, "message");
  const queuedCount = countState("waiting");
  const doneCount = countState("done");
  const queuedText = `${queuedCount} of ${total} queued to be sent again. The receiver has yet to answer.`;
  const doneText = `${doneCount} of ${total} went through.`;
  if (queuedCount === 0) return [doneText, doneCount === outcomes.length ? "good" : "caution"];
  if (queuedCount === outcomes.length) return [queuedText, "info"];
  return [`${doneText} ${queuedText}`, "caution"];
}

export function MessagesCard() {
  const [state, setState] = useState<MessageState | "">("parked");
  const [openMessage, setOpenMessage] = useState<MessageSummary>();
  // The list is not polled, because each request adds an entry to the audit log.
  const messages = usePagedList<MessageSummary>(withQuery("/hl7/messages", { state: state || undefined }));
  const parkedMessages = state === "parked" ? (messages.data ?? []) : [];

  async function retryListedMessages() {
    const outcomes: MessageState[] = [];
    for (const summary of parkedMessages.toReversed())
      outcomes.push((await retryMessage(summary).catch(() => summary)).state);
    messages.reload();
    showToast(...describeRetries(outcomes));
  }

  return (
    <Card title="Messages">
      <div class="toolbar">
        <SegmentedControl<MessageState | "">
          label="Show"
          value={state}
          onChange={setState}
          options={[
            ["parked", "Parked"],
            ["waiting", "Waiting"],
            ["", "Recent"],
          ]}
        />
        <Button onClick={messages.reload}>Refresh</Button>
        {parkedMessages.length > 1 && (
          <Button onClick={retryListedMessages}>Retry these {parkedMessages.length}</Button>
        )}
      </div>
      <AsyncContent state={messages}>
        {(rows) => (
          <Table
            label="Messages"
            rows={rows}
            getRowKey={(summary) => summary.id}
            emptyState={<EmptyState title={state ? `No messages are ${state}` : "No messages yet"} />}
            columns={[
              {
                title: "Time",
                hideOnPhone: true,
                renderCell: (summary) => <span class="nowrap">{formatMessageTime(summary)}</span>,
              },
              {
                title: "Message",
                renderCell: (summary) => (
                  <>
                    <strong>{formatMessageType(summary)}</strong>
                    <div class="muted interfaces-wrap">
                      {summary.direction === "in" ? "From" : "To"} {summary.feed}
                    </div>
                  </>
                ),
              },
              {
                title: "Outcome",
                renderCell: (summary) => (
                  <span class="interfaces-wrap">
                    <MessageStateBadge state={summary.state} /> {summary.reason && toSentence(summary.reason)}
                  </span>
                ),
              },
              {
                title: "Actions",
                kind: "actions",
                renderCell: (summary) => (
                  <Button
                    small
                    aria-label={`Open ${formatMessageType(summary)} ${summary.control_id}`}
                    onClick={() => setOpenMessage(summary)}
                  >
                    Open
                  </Button>
                ),
              },
            ]}
          />
        )}
      </AsyncContent>
      <Pager list={messages} />
      {openMessage && (
        <MessageDialog
          id={openMessage.id}
          title={formatMessageType(openMessage)}
          onChange={messages.reload}
          onClose={() => setOpenMessage(undefined)}
        />
      )}
    </Card>
  );
}

function MessageDialog({
  id,
  title,
  onChange,
  onClose,
}: {
  id: string;
  title: string;
  onChange(): void;
  onClose(): void;
}) {
  const message = useGet<Schemas["Hl7Message"]>(encodePath`/hl7/messages/${id}`);
  const [isDismissing, setIsDismissing] = useState(false);
  const handleChange = () => {
    message.reload();
    onChange();
  };
  async function retryAndReport(summary: MessageSummary) {
    const { state } = await retryMessage(summary);
    handleChange();
    if (state === "parked") showToast("The message is still parked.", "caution");
    else if (state === "waiting") showToast("The message is queued to be sent again.", "info");
    else if (state === "ignored") showToast("The message was read, and changes nothing.", "info");
    else showToast("The message went through.");
  }

  return (
    <>
      <Dialog title={title} wide onClose={onClose}>
        <AsyncContent state={message}>
          {(summary) => (
            <div class="stack">
              {summary.reason && (
                <Notice tone={summary.state === "parked" ? "caution" : "info"}>{toSentence(summary.reason)}</Notice>
              )}
              <DescriptionList
                items={{
                  State: <MessageStateBadge state={summary.state} />,
                  [summary.direction === "in" ? "From" : "To"]: summary.feed,
                  Time: formatMessageTime(summary),
                  "Control id": summary.control_id,
                  Patients: summary.patients?.map((patient, i) => (
                    <div key={patient}>
                      <a href={encodePath`#/patients/${patient}`}>
                        Open patient {summary.patients?.length === 1 ? "" : i + 1}
                      </a>
                    </div>
                  )),
                }}
              />
              <SegmentList text={summary.text} />
              {(summary.state === "parked" || summary.state === "waiting") && (
                <div class="row">
                  {summary.state === "parked" && (
                    <Button kind="primary" onClick={() => retryAndReport(summary)}>
                      Retry
                    </Button>
                  )}
                  <Button onClick={() => setIsDismissing(true)}>Dismiss</Button>
                </div>
              )}
            </div>
          )}
        </AsyncContent>
      </Dialog>
      {isDismissing && (
        <FormDialog
          title="Dismiss this message?"
          submitLabel="Dismiss it"
          danger
          onClose={() => setIsDismissing(false)}
          onSubmit={() => api.post(encodePath`/hl7/messages/${id}/dismiss`).then(handleChange)}
        >
          <p>It will never be retried or sent, and is deleted once it is 30 days old.</p>
        </FormDialog>
      )}
    </>
  );
}

function SegmentList({ text }: { text: string }) {
  return (
    <ol class="interfaces-segments" aria-label="Segments">
      {text
        .split(/[\r\n]+/)
        .filter(Boolean)
        .map((line, i) => (
          <li key={i}>
            <strong>{line.slice(0, 3)}</strong>
            {line.slice(3)}
          </li>
        ))}
    </ol>
  );
}
