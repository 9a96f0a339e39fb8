import { api, encodePath } from "@/lib/api";
import { createResource, type ResourceEditor } from "@/lib/edit";
import { formatCount } from "@/lib/format";
import { useAllPages } from "@/lib/load";
import { AsyncContent, EmptyState, Field, FormDialog, type FormValues, Page, Table } from "@/ui";
import { describeIntervals, IntervalFields, readIntervals } from "./intervals";
import { type DeviceModel, type ModelProfile, ProfileFields, readProfile } from "./profile";
import { FleetDialogButton, FleetTabs } from "./shared";

export function ModelsPage() {
  const models = useAllPages<DeviceModel>("/models");

  const saveModel = async (formValues: FormValues, formEditor: ResourceEditor, existingModel?: DeviceModel) => {
    const id = existingModel?.id ?? formValues.getText("id");
    const url = encodePath`/models/${id}`;
    const settings = { profile: readProfile(formValues), intervals: readIntervals(formValues) };
    await (existingModel
      ? formEditor.save(url, settings)
      : createResource(url, settings, "There is a model with that id already."));
    models.reload();
  };
  const renderEditButton = (model?: DeviceModel) => (
    <FleetDialogButton
      label={model ? "Edit" : "Add a model"}
      small={Boolean(model)}
      kind={model ? undefined : "primary"}
    >
      {(close) => (
        <FormDialog
          title={model ? `Edit ${model.id}` : "Add a model"}
          submitLabel="Save"
          wide
          onClose={close}
          original={model}
          onSubmit={(formValues, formEditor) => saveModel(formValues, formEditor, model)}
        >
          {!model && <Field label="Id" name="id" required hint="1 to 64 of A-Z a-z 0-9 . _ : -" />}
          <ProfileFields profile={model?.profile} />
          <details>
            <summary>Reporting intervals</summary>
            <IntervalFields intervals={model?.intervals} />
          </details>
        </FormDialog>
      )}
    </FleetDialogButton>
  );
  const renderActions = (model: DeviceModel) => (
    <>
      {renderEditButton(model)}{" "}
      <FleetDialogButton label="Delete" small>
        {(close) => (
          <FormDialog
            title={`Delete ${model.id}?`}
            submitLabel="Delete"
            danger
            onClose={close}
            onSubmit={() => api.delete(encodePath`/models/${model.id}`).then(models.reload)}
          />
        )}
      </FleetDialogButton>
    </>
  );

  return (
    <Page title="Device models" actions={renderEditButton()}>
      <FleetTabs />
      <AsyncContent state={models}>
        {(rows) => (
          <Table
            label="Models"
            rows={rows}
            getRowKey={(model) => model.id}
            emptyState={
              <EmptyState title="No models yet">
                A model tells the hub how to read firmware that cannot be changed.
              </EmptyState>
            }
            columns={[
              { title: "Id", renderCell: (model) => model.id },
              { title: "Profile", renderCell: (model) => describeProfile(model.profile) },
              { title: "Intervals", hideOnPhone: true, renderCell: (model) => describeIntervals(model.intervals) },
              { title: "Actions", kind: "actions", renderCell: renderActions },
            ]}
          />
        )}
      </AsyncContent>
    </Page>
  );
}

function describeProfile({ topics = [], fields = {}, units = {}, zone, hub_time }: ModelProfile = {}): string {
  const fieldNameCount = Object.keys(fields).length;
  return [
    ...topics.map((route) => route.topic),
    fieldNameCount && formatCount(fieldNameCount, "field name"),
    ...Object.values(units),
    zone,
    hub_time && "the hub's time",
  ]
    .filter(Boolean)
    .join(", ");
}
