export * from "./alerts";
export * from "./controls";
export * from "./dialog";
export * from "./form";
export * from "./icon";
export * from "./layout";
export * from "./status";
export * from "./table";
