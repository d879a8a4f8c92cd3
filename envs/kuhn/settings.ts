export const defaults = {};
export const presets = {};
