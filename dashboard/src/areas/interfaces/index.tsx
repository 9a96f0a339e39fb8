import "./interfaces.css";
import type { FeatureArea } from "@/lib/router";
import { Page } from "@/ui";
import { FeedsCard } from "./feeds";
import { MessagesCard } from "./messages";

function InterfacesPage() {
  return (
    <Page title="Interfaces" subtitle="HL7 v2 messages to and from the hospital's systems">
      <FeedsCard />
      <MessagesCard />
    </Page>
  );
}

export default {
  routes: [{ path: "/interfaces", permission: "administer", page: InterfacesPage }],
  nav: [{ label: "Interfaces", path: "/interfaces", permission: "administer", order: 50 }],
} satisfies FeatureArea;
