// hipRTC has all of this built in, and so has hip.h.
