#include "support/harness.hpp"

int main(int argc, char** argv) {
    return mpitest::run(argc, argv);
}
