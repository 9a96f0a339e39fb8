import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";

/** Sets the document title. Browsers store titles in their history, so title must never identify a patient. */
export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · Wardwire`;
  }, [title]);
}

interface PageProps {
  /** The document title, and the default heading. It must never identify a patient. */
  title: string;
  heading?: ComponentChildren;
  subtitle?: ComponentChildren;
  actions?: ComponentChildren;
  narrow?: boolean;
  children?: ComponentChildren;
}

export function Page({ title, heading, subtitle, actions, narrow, children }: PageProps) {
  useTitle(title);
  return (
    <div class={narrow ? "page narrow" : "page"}>
      <div class="page-head">
        <div>
          <h1>{heading ?? title}</h1>
          {subtitle && <div class="muted">{subtitle}</div>}
        </div>
        {actions && <div class="row">{actions}</div>}
      </div>
      {children}
    </div>
  );
}

export function Card(props: { title?: string; actions?: ComponentChildren; children?: ComponentChildren }) {
  return (
    <section class="card" aria-label={props.title}>
      {props.title && (
        <div class="card-head">
          <h2>{props.title}</h2>
          {props.actions && <div class="row">{props.actions}</div>}
        </div>
      )}
      {props.children}
    </section>
  );
}

/** Renders items as label and value pairs, omitting those whose value is empty. */
export function DescriptionList({ items }: { items: Record<string, ComponentChildren> }) {
  return (
    <dl class="facts">
      {Object.entries(items)
        .filter(([, value]) => value || value === 0)
        .map(([label, value]) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
