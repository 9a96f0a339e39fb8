// Form fields that edit a device model's payload profile.

import type { Schemas } from "@/lib/types";
import { Checkbox, Field, type FormValues, TextArea } from "@/ui";

export type ModelProfile = Schemas["IntakeProfile"];

export type DeviceModel = Schemas["FleetModel"];

type KeyValuePair = [string, string | undefined];

// The separator is " = " with its spaces, because a topic or a field name may contain "=".
const formatPairs = (pairs: KeyValuePair[]) =>
  pairs.map(([key, value]) => (value ? `${key} = ${value}` : key)).join("\n");

function parsePairs(text: string): [string, string][] {
  return text
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => {
      const [, key = line, value = ""] = /^(.*) = (.*)$/.exec(line) ?? [];
      return [key.trim(), value.trim()];
    });
}

export function ProfileFields({ profile = {} }: { profile?: ModelProfile }) {
  const renderPairsField = (label: string, name: string, pairs: KeyValuePair[], hint: string) => (
    <TextArea
      label={label}
      name={name}
      rows={2}
      class="fleet-code"
      spellcheck={false}
      defaultValue={formatPairs(pairs)}
      hint={hint}
    />
  );
  return (
    <>
      {renderPairsField(
        "Topics",
        "topics",
        (profile.topics ?? []).map((route) => [route.topic, route.measure]),
        "One a line, such as {id}/vitals, or {id}/hr = heart_rate for one bare value.",
      )}
      <div class="fields">
        {renderPairsField(
          "Field names",
          "fields",
          Object.entries(profile.fields ?? {}),
          "One a line, such as puls = pulse.",
        )}
        {renderPairsField(
          "Default units",
          "units",
          Object.entries(profile.units ?? {}),
          "One a line, such as temperature = degF.",
        )}
      </div>
      <Field
        label="Time zone"
        name="zone"
        defaultValue={profile.zone}
        hint="For times that name none, such as Europe/London."
      />
      <Checkbox
        label="Ignore the device's clock, and use the hub's time"
        name="hub_time"
        defaultChecked={profile.hub_time}
      />
    </>
  );
}

export const readProfile = (formValues: FormValues): ModelProfile => ({
  topics: parsePairs(formValues.getText("topics")).map(([topic, measure]) => ({ topic, measure })),
  fields: Object.fromEntries(parsePairs(formValues.getText("fields"))),
  units: Object.fromEntries(parsePairs(formValues.getText("units"))),
  zone: formValues.getText("zone"),
  hub_time: formValues.has("hub_time"),
});
