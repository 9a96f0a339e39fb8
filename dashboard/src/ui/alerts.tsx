import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { describeAlertDetails, describeAlertResponse, formatAlertTitle, isSounding } from "@/lib/alerts";
import { api, encodePath, withQuery } from "@/lib/api";
import { useServerTime } from "@/lib/clock";
import { hasPermission } from "@/lib/session";
import type { Alert, Priority } from "@/lib/types";
import { AcknowledgeDialog } from "./alert-responses";
import { Button, type ButtonProps } from "./controls";
import { Icon } from "./icon";

const PRIORITY_MARKS = { high: "!!!", medium: "!!", low: "!" };

/** Shows a priority as one to three exclamation marks, so that it does not depend on colour. */
export function PriorityMark({ priority }: { priority: Priority }) {
  return (
    <span class={`priority tone-${priority}`} role="img" aria-label={`${priority} priority`}>
      {PRIORITY_MARKS[priority]}
    </span>
  );
}

/**
 * Acknowledges or pauses an alert. The raised parameter makes the server reject this if the alert has since worsened.
 */
const respondToAlert = ({ id, raised }: Alert, action: "acknowledge" | "pause") =>
  api.post(withQuery(encodePath`/alerts/${id}/${action}`, { raised }));

/** Acknowledges alert. It ignores the second click of a double click, which would land on the next alert's button. */
export function AcknowledgeButton({ alert, onDone, ...buttonProps }: ButtonProps & { alert: Alert; onDone?(): void }) {
  const acknowledge = ({ detail: clickCount }: MouseEvent) =>
    clickCount < 2 && respondToAlert(alert, "acknowledge").then(onDone);
  return <Button icon="check" onClick={acknowledge} {...buttonProps} />;
}

interface AlertListProps {
  alerts: Alert[];
  /** Renders an alert's bed or patient, in a list that covers several patients. */
  renderLocation?(alert: Alert): ComponentChildren;
  /** Called after an acknowledgement or a pause, so that a page with no event stream can reload. */
  onChange?(): void;
}

/** Lists open alerts, with buttons to acknowledge and pause them. */
export function AlertList({ alerts, renderLocation, onChange }: AlertListProps) {
  useServerTime();
  const [alertToAnnotate, setAlertToAnnotate] = useState<Alert | undefined>(undefined);
  return (
    <>
      <ul class="alerts">
        {alerts.map((alert) => (
          <li key={alert.id}>
            <PriorityMark priority={alert.priority} />
            <div class="alerts-text">
              {renderLocation && <div>{renderLocation(alert)}</div>}
              <strong>{formatAlertTitle(alert)}</strong>
              <small>{describeAlertDetails(alert)}</small>
              <small class="alerts-response">{describeAlertResponse(alert)}</small>
            </div>
            {hasPermission("care") && !alert.acknowledged && (
              <div class="row">
                {isSounding(alert) && (
                  <Button small icon="pause" onClick={() => respondToAlert(alert, "pause").then(onChange)}>
                    Pause 2 min
                  </Button>
                )}
                <Button small onClick={() => setAlertToAnnotate(alert)}>
                  Note…
                </Button>
                <AcknowledgeButton small kind="primary" alert={alert} onDone={onChange}>
                  Acknowledge
                </AcknowledgeButton>
              </div>
            )}
          </li>
        ))}
      </ul>
      {alertToAnnotate && (
        <AcknowledgeDialog alert={alertToAnnotate} onDone={onChange} onClose={() => setAlertToAnnotate(undefined)} />
      )}
    </>
  );
}

/** A prominent banner that says that a page is not showing live values or sounding alerts. */
export function OutageBanner(props: { title: string; action: ComponentChildren; children: ComponentChildren }) {
  return (
    <div class="outage">
      <Icon name="warning" />
      <div role="alert">
        <strong>{props.title}</strong> {props.children}
      </div>
      {props.action}
    </div>
  );
}
