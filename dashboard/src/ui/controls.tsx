import type { ButtonHTMLAttributes, ComponentChildren } from "preact";
import { useAsyncAction } from "@/lib/load";
import { useObservable } from "@/lib/observable";
import { guardRepeatClicks } from "@/lib/repeat-click";
import { currentLocation } from "@/lib/router";
import { Icon, type IconName } from "./icon";
import { showToast } from "./status";

guardRepeatClicks();

interface ButtonAppearance {
  kind?: "primary" | "danger" | "quiet";
  small?: boolean;
  icon?: IconName;
  children?: ComponentChildren;
}

const getButtonClass = ({ kind, small }: ButtonAppearance) =>
  ["button", kind, small && "small"].filter(Boolean).join(" ");

export type ButtonProps = ButtonAppearance &
  Omit<ButtonHTMLAttributes<HTMLButtonElement>, "onClick"> & { onClick?: (event: MouseEvent) => unknown };

/** A button whose onClick may be async. It ignores clicks until onClick finishes, and shows any error as a toast. */
export function Button({ kind, small, icon, children, onClick, ...rest }: ButtonProps) {
  const { run, isBusy } = useAsyncAction();
  const handleClick = async (event: MouseEvent) => {
    try {
      await onClick?.(event);
    } catch (error) {
      showToast((error as Error).message, "danger");
    }
  };
  return (
    <button
      type="button"
      class={getButtonClass({ kind, small })}
      aria-busy={isBusy}
      onClick={(event) => run(() => handleClick(event))}
      {...rest}
    >
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}

export function LinkButton(props: ButtonAppearance & { href: string; download?: string }) {
  return (
    <a class={getButtonClass(props)} href={props.href} download={props.download}>
      {props.icon && <Icon name={props.icon} />}
      {props.children}
    </a>
  );
}

interface TabsProps {
  label: string;
  tabs: { label: string; path: string }[];
  /** The path of the tab to mark as current. The default is the URL's path. */
  currentPath?: string;
}

/** A row of links between related pages, with the current one marked. */
export function Tabs({ label, tabs, currentPath }: TabsProps) {
  const { path } = useObservable(currentLocation);
  return (
    <nav class="tabs" aria-label={label}>
      {tabs.map((tab) => (
        <a key={tab.path} href={`#${tab.path}`} aria-current={tab.path === (currentPath ?? path) ? "page" : undefined}>
          {tab.label}
        </a>
      ))}
    </nav>
  );
}

interface SegmentedControlProps<T> {
  label: string;
  value: T;
  options: [value: T, label: string][];
  onChange(value: T): void;
}

/** A row of toggle buttons that selects one of options. */
export function SegmentedControl<T extends string | number>({
  label,
  value,
  options,
  onChange,
}: SegmentedControlProps<T>) {
  return (
    <fieldset class="choice" aria-label={label}>
      {options.map(([option, text]) => (
        <button key={option} type="button" aria-pressed={option === value} onClick={() => onChange(option)}>
          {text}
        </button>
      ))}
    </fieldset>
  );
}
