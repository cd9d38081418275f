"""Facts about a module that need no run: cost, aliasing, live ranges, schedules and differences."""
