import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useServerTime } from "@/lib/clock";
import { useObservable } from "@/lib/observable";
import { activeTheme } from "@/lib/preferences";
import { useElementSize } from "./element-size";
import type { LiveTrace } from "./live-store";
import { describeScale, type Scale } from "./scale";
import { getSignalStyle } from "./signals";
import { type SweepSettings, startSweep } from "./sweep";

/** One sweeping trace, with its label, its scale and, for an ECG, a bar that is 1 mV high. */
export function LiveTraceRow({ trace, label, ...settings }: SweepSettings & { trace: LiveTrace; label: string }) {
  const { ref: containerRef, width, height } = useElementSize();
  const canvasRef = useRef<HTMLCanvasElement>(null);
  const [scale, setScale] = useState<Scale | undefined>(undefined);
  const theme = useObservable(activeTheme);
  useServerTime();
  useLayoutEffect(() => {
    const canvas = canvasRef.current;
    if (!canvas || width < 1 || height < 1) return;
    // A canvas that is not scaled is sharp, and is copied to the screen without filtering.
    canvas.width = Math.floor(width * devicePixelRatio);
    canvas.height = Math.floor(height * devicePixelRatio);
    canvas.style.width = `${canvas.width / devicePixelRatio}px`;
    canvas.style.height = `${canvas.height / devicePixelRatio}px`;
    return startSweep(canvas, trace, settings, setScale);
  }, [trace, width, height, theme, devicePixelRatio, settings.pixelsPerMm, settings.speed, settings.gain]);

  const { isFlowing, notice } = trace.getStatus();
  return (
    <div
      class="waveform-live"
      data-signal={trace.name}
      data-flowing={isFlowing}
      style={{ "--colour": `var(${getSignalStyle(trace.name).colourToken})` }}
    >
      <div class="waveform-label">
        <b>{label}</b>
        {scale && <small>{describeScale(trace, scale)}</small>}
        {scale?.gain && <i title="1 mV" style={{ height: `${scale.gain * settings.pixelsPerMm}px` }} />}
      </div>
      <div class="waveform-canvas" ref={containerRef}>
        <canvas ref={canvasRef} width={0} height={0} />
        {notice && <span class="waveform-notice">{notice}</span>}
      </div>
    </div>
  );
}
