// The editor of a ward's escalation chains.
import { useState } from "preact/hooks";
import { PRIORITIES } from "@/lib/alerts";
import { api, encodePath, withQuery } from "@/lib/api";
import { useLoad, useWards } from "@/lib/load";
import { type PageProps, redirectTo } from "@/lib/router";
import type { Schemas } from "@/lib/types";
import { AsyncContent, Button, Card, EmptyState, Field, Form, Select, showToast } from "@/ui";
import { AdminPage } from "../admin/shared";
import type { StaffMember } from "./assignments";
import type { Channel } from "./channels";

type Policy = Schemas["NotificationsPolicy"];
type Step = Schemas["NotificationsStep"];
type TargetOption = [target: string, label: string];

const SHIFT_TARGETS: TargetOption[] = [
  ["assigned", "The bed's nurse"],
  ["buddy", "Their buddy"],
  ["charge", "The nurse in charge"],
  ["everyone", "Everyone on the shift"],
];

const CHAIN_TITLES = { high: "High alerts", medium: "Medium alerts", low: "Low alerts" };

export function EscalationPage({ query }: PageProps) {
  const wards = useWards();
  const wardId = query.get("ward") ?? wards.data?.[0]?.id;
  return (
    <AdminPage
      title="Escalation"
      subtitle="Who is told of an alert until someone accepts or acknowledges it. A step that reaches no one passes on at once."
    >
      <AsyncContent state={wards}>
        {(allWards) =>
          wardId ? (
            <>
              <div class="toolbar">
                <Select
                  label="Ward"
                  value={wardId}
                  options={allWards.map(({ id, name }) => [id, name])}
                  onChange={(event) => redirectTo(withQuery("/admin/escalation", { ward: event.currentTarget.value }))}
                />
              </div>
              <WardPolicy key={wardId} wardUrl={encodePath`/wards/${wardId}`} />
            </>
          ) : (
            <EmptyState title="No wards yet" />
          )
        }
      </AsyncContent>
    </AdminPage>
  );
}

function WardPolicy({ wardUrl }: { wardUrl: string }) {
  const loaded = useLoad(wardUrl, (signal) =>
    Promise.all([
      api.get<Policy>(`${wardUrl}/escalation`, signal),
      api.getAllPages<Channel>("/channels", signal),
      api.getAllPages<StaffMember>(`${wardUrl}/staff`, signal),
    ]),
  );
  return (
    <AsyncContent state={loaded}>
      {([policy, channels, staff]) => (
        <PolicyForm
          key={JSON.stringify(policy)}
          url={`${wardUrl}/escalation`}
          original={policy}
          targets={[
            ...SHIFT_TARGETS,
            ...channels.map(({ id }): TargetOption => [`channel:${id}`, `Channel ${id}`]),
            ...staff.map(({ id, name }): TargetOption => [`user:${id}`, name]),
          ]}
          onSaved={loaded.reload}
        />
      )}
    </AsyncContent>
  );
}

function PolicyForm(props: { url: string; original: Policy; targets: TargetOption[]; onSaved(): void }) {
  const [policy, setPolicy] = useState(props.original);
  return (
    <Form
      submitLabel="Save chains"
      original={props.original}
      onSubmit={(_, editor) => editor.save(props.url, policy)}
      onDone={() => {
        showToast("The chains are saved.");
        props.onSaved();
      }}
    >
      {PRIORITIES.map((priority) => (
        <ChainEditor
          key={priority}
          title={CHAIN_TITLES[priority]}
          steps={policy[priority] ?? []}
          targets={props.targets}
          onChange={(steps) => setPolicy({ ...policy, [priority]: steps })}
        />
      ))}
    </Form>
  );
}

interface ChainEditorProps {
  title: string;
  steps: Step[];
  targets: TargetOption[];
  onChange(steps: Step[]): void;
}

function ChainEditor({ title, steps, targets, onChange }: ChainEditorProps) {
  const addStep = () =>
    onChange([...steps, { after_seconds: steps.length ? (steps.at(-1)?.after_seconds ?? 0) + 60 : 0, notify: [] }]);
  const findLabel = (target: string) => targets.find(([value]) => value === target)?.[1] ?? target;
  return (
    <Card
      title={title}
      actions={
        <Button small icon="plus" onClick={addStep}>
          Add a step
        </Button>
      }
    >
      {steps.length === 0 && <p class="muted">These alerts sound only on the boards.</p>}
      {steps.map((step, index) => {
        const updateStep = (fields: Partial<Step>) => onChange(steps.with(index, { ...step, ...fields }));
        return (
          <fieldset key={index} class="escalation-step" aria-label={`Step ${index + 1}`}>
            <Field
              label="After seconds"
              type="number"
              min={0}
              max={86400}
              required
              value={step.after_seconds ?? ""}
              onInput={({ currentTarget }) =>
                updateStep({ after_seconds: currentTarget.value ? currentTarget.valueAsNumber : undefined })
              }
            />
            <Select
              label="Notify"
              value=""
              required={step.notify.length === 0}
              options={[["", "Add someone…"], ...targets.filter(([target]) => !step.notify.includes(target))]}
              onChange={(event) => updateStep({ notify: [...step.notify, event.currentTarget.value] })}
            />
            <div class="row">
              {step.notify.map((target) => (
                <Button
                  key={target}
                  icon="close"
                  aria-label={`Remove ${findLabel(target)}`}
                  onClick={() => updateStep({ notify: step.notify.filter((other) => other !== target) })}
                >
                  {findLabel(target)}
                </Button>
              ))}
            </div>
            <Button kind="quiet" onClick={() => onChange(steps.toSpliced(index, 1))}>
              Delete step
            </Button>
          </fieldset>
        );
      })}
    </Card>
  );
}
