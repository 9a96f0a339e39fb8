import { useState } from "preact/hooks";
import { api, encodePath, withQuery } from "@/lib/api";
import { toMillis } from "@/lib/clock";
import { useDebouncedValue, useGet, usePagedList } from "@/lib/load";
import { navigateTo } from "@/lib/router";
import type { Schemas } from "@/lib/types";
import { AsyncContent, EmptyState, Field, FormDialog, Page, Pager, RelativeTime, Table } from "@/ui";
import {
  DEVICE_STATE_BADGES,
  type Device,
  DeviceDetailFields,
  DeviceLink,
  DeviceStateBadge,
  EXPIRY_WARNING_DAYS,
  ExpiryDate,
  FleetDialogButton,
  FleetTabs,
  POLL_INTERVAL_MS,
  readDeviceDetails,
} from "./shared";

type DeviceCounts = Schemas["DeviceCounts"];

export function DevicesPage() {
  const [searchText, setSearchText] = useState("");
  const [filter, setFilter] = useState("");
  const counts = useGet<DeviceCounts>("/fleet", POLL_INTERVAL_MS).data;
  const searchQuery = useDebouncedValue(searchText);
  const filterParameters = filter === "expiring" ? { expiring: EXPIRY_WARNING_DAYS } : { state: filter };
  const devices = usePagedList<Device>(
    withQuery("/devices", { q: searchQuery, ...filterParameters }),
    50,
    POLL_INTERVAL_MS,
  );
  const filters = [
    { value: "", label: "All devices", deviceCount: counts?.devices },
    ...Object.entries(DEVICE_STATE_BADGES).map(([value, { label }]) => ({
      value,
      label,
      deviceCount: counts && (counts.states[value] ?? 0),
    })),
    { value: "expiring", label: `Expiring in ${EXPIRY_WARNING_DAYS} days`, deviceCount: counts?.expiring },
  ];

  return (
    <Page title="Devices" actions={<AddDeviceButton />}>
      <FleetTabs />
      <div class="fleet-counts">
        {filters.map(({ value, label, deviceCount }) => (
          <button key={value} type="button" aria-pressed={value === filter} onClick={() => setFilter(value)}>
            <strong>{deviceCount?.toLocaleString("en-GB") ?? "–"}</strong> {label}
          </button>
        ))}
      </div>
      <div class="toolbar">
        <Field
          label="Search"
          type="search"
          placeholder="Id, label, model or ward"
          value={searchText}
          onInput={(event) => setSearchText(event.currentTarget.value)}
        />
      </div>
      <AsyncContent state={devices}>
        {(rows) => (
          <Table
            label="Devices"
            rows={rows}
            getRowKey={(device) => device.id}
            emptyState={
              searchQuery || filter ? (
                <EmptyState title="No device matches" />
              ) : (
                <EmptyState title="No devices yet">Add one, or import a spreadsheet.</EmptyState>
              )
            }
            columns={[
              { title: "Id", renderCell: (device) => <DeviceLink id={device.id} /> },
              { title: "State", renderCell: (device) => <DeviceStateBadge device={device} /> },
              {
                title: "Last seen",
                renderCell: (device) => device.last_seen && <RelativeTime time={device.last_seen} />,
              },
              { title: "Latest problem", hideOnPhone: true, renderCell: renderLatestProblem },
              { title: "Label", hideOnPhone: true, renderCell: (device) => device.label },
              { title: "Model", hideOnPhone: true, renderCell: (device) => device.model },
              { title: "Ward", hideOnPhone: true, renderCell: (device) => device.ward },
              {
                title: "Certificate",
                hideOnPhone: true,
                renderCell: (device) =>
                  device.expires ? (
                    <ExpiryDate time={device.expires} />
                  ) : device.gateway ? (
                    `Through ${device.gateway}`
                  ) : (
                    "None"
                  ),
              },
            ]}
          />
        )}
      </AsyncContent>
      <Pager list={devices} />
    </Page>
  );
}

function renderLatestProblem({ last_refused, turned_away, reason }: Device) {
  const isConnectionRejection = turned_away && (!last_refused || toMillis(turned_away) > toMillis(last_refused));
  const time = isConnectionRejection ? turned_away : last_refused;
  return (
    time && (
      <>
        {isConnectionRejection ? `Turned away (${reason?.split(/[:;]/)[0]})` : "Message refused"}{" "}
        <RelativeTime time={time} />
      </>
    )
  );
}

function AddDeviceButton() {
  return (
    <FleetDialogButton label="Add a device" kind="primary">
      {(close) => (
        <FormDialog
          title="Add a device"
          submitLabel="Add"
          onClose={close}
          onSubmit={(formValues) =>
            api.post<Device>("/devices", { id: formValues.getText("id"), ...readDeviceDetails(formValues) })
          }
          onDone={({ id }) => navigateTo(encodePath`/devices/${id}`)}
        >
          <Field label="Id" name="id" required hint="1 to 64 of A-Z a-z 0-9 . _ : -" />
          <DeviceDetailFields />
        </FormDialog>
      )}
    </FleetDialogButton>
  );
}
