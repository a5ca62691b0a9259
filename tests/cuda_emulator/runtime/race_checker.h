// The events that order memory accesses, as the scheduler tells them to the race checker.
#pragma once

namespace emulator::race_checker {

void block_started();
void block_synchronized();
void lanes_synchronized(int warp, unsigned lanes);
void launch_ended();

}  // namespace emulator::race_checker
