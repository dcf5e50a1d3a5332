// A task's columns as JSON. An integer that a number would round is a bigint.

/** @type {(json: string) => Record<string, unknown>} */
export const readColumns = (json) => JSON.parse(json || "{}", /\d{16}/.test(json) ? exact : undefined);

/** @type {(key: string, value: unknown, context?: { source?: string }) => unknown} */
function exact(_key, value, { source = "" } = {}) {
  return /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? BigInt(source) : value;
}

/** @type {(columns: Record<string, unknown>) => string} */
export function writeColumns(columns) {
  const { rawJSON } = /** @type {JSON & { rawJSON(text: string): unknown }} */ (JSON);
  return JSON.stringify(columns, (_key, value) => (typeof value === "bigint" ? rawJSON(String(value)) : value));
}
