// The module that the driver loads. Everything but `hardware.cuh` also compiles for the host, under emulation.

#include "hardware.cuh"

#include "all.cuh"
