import "./fleet.css";
import type { FeatureArea } from "@/lib/router";
import { DevicePage } from "./device";
import { DevicesPage } from "./devices";
import { DeviceImportPage } from "./import";
import { ModelsPage } from "./models";
import { FleetSettingsPage } from "./settings";

// Any single path segment is a valid device id, so the other fleet pages are under /devices/all/.
export default {
  routes: [
    { path: "/devices", permission: "readFleet", page: DevicesPage },
    { path: "/devices/:id", permission: "readFleet", page: DevicePage },
    { path: "/devices/all/import", permission: "manageFleet", page: DeviceImportPage },
    { path: "/devices/all/models", permission: "readFleet", page: ModelsPage },
    { path: "/devices/all/settings", permission: "readFleet", page: FleetSettingsPage },
  ],
  nav: [{ label: "Devices", path: "/devices", permission: "readFleet", order: 40 }],
} satisfies FeatureArea;
