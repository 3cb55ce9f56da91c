// Numbers and times in words.

const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const SMALL_NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

export const number = (value) => (value < 10 ? SMALL_NUMBER : NUMBER).format(value < 100 ? value : Math.round(value));
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${whole ? Math.round((100 * part) / whole) : 0}%`;
export const shortName = (resource) => resource.split("/").pop();

/** Its label, unless another in the list has that too, as two ReplicaSets of one Deployment do. */
export const labelAmong = (all, { name, label }) => (all.some((each) => each.label === label && each.name !== name) ? name : label);

export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Of a quantity of devices or CPUs. */
export const amount = (quantity = "0") => parseFloat(quantity) / (quantity.endsWith("m") ? 1000 : 1);

/** The first of the resources that the quantities have. Devices come before CPUs, since they are what is scarce. */
export function mainAmount(quantities, resources) {
  const resource = resources.find((each) => amount(quantities[each]));
  return resource ? `${number(amount(quantities[resource]))} ${shortName(resource)}` : "";
}

export function duration(milliseconds) {
  const seconds = Math.max(0, milliseconds / 1000);
  const [unit, size] = UNITS.find(([, each]) => seconds >= 2 * each) ?? UNITS.at(-1);
  return `${Math.floor(seconds / size)} ${unit}`;
}

/** As an input of type datetime-local wants it. */
export function localIso(time) {
  const date = new Date(time);
  return new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 19);
}

/** Without the date if that is the same as at `reference`. */
export function clock(time, reference) {
  const [day, timeOfDay] = localIso(time).split("T");
  return reference && localIso(reference).startsWith(day) ? timeOfDay : `${day} ${timeOfDay}`;
}
