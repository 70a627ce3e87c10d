"""Compiles and probes on the workers of a Dask cluster. A local build imports none of this.

    the command (session, probing) --+
                                     +-- link, roster == Dask ==> service --> compiler, or a probe worker
    its compile edges (edges) -------+

Source is emitted and looked up in the cache here. Only what a compiler or a device must do is sent.
"""
