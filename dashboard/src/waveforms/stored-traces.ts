import { useRef } from "preact/hooks";
import { api, encodePath, withQuery } from "@/lib/api";
import { type LoadState, useLoad } from "@/lib/load";
import { type ApiRun, formatSpanQuery, groupIntoTraces, type Span, type Trace } from "./runs";

export interface StoredTraces {
  span: Span;
  traces: Trace[];
}

/**
 * Loads a patient's traces in span: every sample or, with pointCount, that many minima and maxima. While another span
 * loads, the previous result stays, so that zooming does not blank the page. Draw a result over its own span.
 */
export function useStoredTraces(patientId: string, span: Span, pointCount?: number): LoadState<StoredTraces> {
  const url = withQuery(encodePath`/patients/${patientId}/waveforms`, { ...formatSpanQuery(span), points: pointCount });
  const state = useLoad(url, async (signal) => ({
    span,
    traces: groupIntoTraces(await api.getAllPages<ApiRun>(url, signal)),
  }));
  const previous = useRef({ patientId, data: state.data });
  if (state.data || state.error || previous.current.patientId !== patientId)
    previous.current = { patientId, data: state.data };
  return { ...state, data: previous.current.data };
}
