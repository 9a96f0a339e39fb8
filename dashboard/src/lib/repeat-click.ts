// A click often replaces its control, or moves another under the pointer. The second half of a double click or a
// double tap must not activate that other control, on any page.

/** The limits within which a second touch is part of a double tap. Not every browser counts taps in event.detail. */
const DOUBLE_TAP_LIMITS = { milliseconds: 500, pixels: 24 };

const CONTROL_SELECTOR = "button, a[href], summary, input:is([type=checkbox], [type=radio])";

interface ClickRecord {
  event: MouseEvent;
  control?: Element;
  /** The control's aria-label and text. It is compared too, because Preact may reuse an element for another control. */
  controlLabel: string;
}

function describeClick(event: MouseEvent): ClickRecord {
  const target = event.target as Element;
  const control = target.closest(CONTROL_SELECTOR) ?? target.closest("label")?.control ?? undefined;
  return { event, control, controlLabel: `${control?.getAttribute("aria-label")} ${control?.textContent}` };
}

const isDoubleTap = (first: MouseEvent, second: MouseEvent): boolean =>
  second.timeStamp - first.timeStamp < DOUBLE_TAP_LIMITS.milliseconds &&
  Math.hypot(second.clientX - first.clientX, second.clientY - first.clientY) < DOUBLE_TAP_LIMITS.pixels;

/** Cancels each repeated click whose control is not the one that the first click was on. */
export function guardRepeatClicks(): void {
  let first: ClickRecord | undefined;
  let isTouchPointer = false;

  function recordPointerType(event: PointerEvent) {
    isTouchPointer = event.pointerType === "touch";
  }
  function filterClick(event: MouseEvent) {
    if (event.detail === 0) return; // detail is 0 for a click from the keyboard or a script
    const click = describeClick(event);
    if (!first || !(event.detail > 1 || (isTouchPointer && isDoubleTap(first.event, event)))) {
      first = click;
    } else if (click.control && (click.control !== first.control || click.controlLabel !== first.controlLabel)) {
      event.preventDefault();
      event.stopPropagation();
    }
  }
  addEventListener("pointerdown", recordPointerType, true);
  addEventListener("click", filterClick, true);
}
