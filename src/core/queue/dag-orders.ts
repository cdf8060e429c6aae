// A running DAG is halted, paused and resumed through two attributes of its job, which outlast a restart of DAGMan.

/** `"halt"`, `"pause"` or `"resume"`. */
export const DAG_ORDER = "KunturDagOrder";
export const DAG_ORDER_REASON = "KunturDagOrderReason";

/** DAGMan starts nothing unless it has read its orders within this time. */
export const DAG_ORDERS_FRESH_MS = 500;
