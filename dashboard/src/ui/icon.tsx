const ICON_PATHS = {
  check: "M5 13l4 4L19 7",
  close: "M6 6l12 12M18 6L6 18",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  expand: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  info: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 11v5M12 8v.01",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  mute: "M4 9h3l5-4v14l-5-4H4zM16 9l5 6M21 9l-5 6",
  pause: "M9 5v14M15 5v14",
  plus: "M12 5v14M5 12h14",
  user: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8M4 21a8 6 0 0 1 16 0",
  warning: "M12 3L2 20h20zM12 10v4M12 17v.01",
  waveform: "M2 13h5l3-9 4 16 3-7h5",
};

export type IconName = keyof typeof ICON_PATHS;

/** A decorative icon, hidden from screen readers. Its meaning must also be given as text. */
export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={ICON_PATHS[name]} />
    </svg>
  );
}
