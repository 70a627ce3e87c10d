"""The portable compiler: OKL source to typed IR, launches and barriers."""
