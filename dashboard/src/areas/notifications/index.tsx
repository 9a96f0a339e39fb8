import "./notifications.css";
import type { FeatureArea } from "@/lib/router";
import { AssignmentsPage } from "./assignments";
import { ChannelsPage } from "./channels";
import { EscalationPage } from "./escalation";
import { MyPatientsPage } from "./my-patients";

export default {
  routes: [
    { path: "/my-patients", permission: "care", page: MyPatientsPage },
    { path: "/wards/:id/assignments", permission: "care", page: AssignmentsPage },
    { path: "/admin/channels", permission: "administer", page: ChannelsPage },
    { path: "/admin/escalation", permission: "administer", page: EscalationPage },
  ],
  nav: [{ label: "My patients", path: "/my-patients", permission: "care", order: 15 }],
} satisfies FeatureArea;
