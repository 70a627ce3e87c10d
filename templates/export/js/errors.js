export class KbuildError extends Error {
  name = "KbuildError";
}

/** An argument is wrong, or a constraint fails. Nothing was run. */
export class ArgumentError extends KbuildError {
  name = "ArgumentError";
}

/** There is no WebGPU, or no variant runs on the device. */
export class Unavailable extends KbuildError {
  name = "Unavailable";
}

/** The device reported a failure. */
export class DeviceError extends KbuildError {
  name = "DeviceError";
}
