#!/usr/bin/env bash
# numa.sh LAUNCHER PROGRAM: checks the choice of device and the place of buffers, in a guest with two nodes.
set -euo pipefail
launcher=$1 program=$2

# A dummy interface has no node, so point each device's "parent" at a folder that has one.
fake=$(mktemp -d)
for node in 0 1; do
    mkdir -p "$fake/$node/device"
    echo "$node" >"$fake/$node/device/numa_node"
    echo "../../..$fake/$node" >"$fake/$node/parent"
    mount --bind "$fake/$node/parent" "/sys/class/infiniband/rxe$node/parent"
done

# run_on_node_1 NODE OPTION...: the job must use that node's device.
run_on_node_1() {
    "$launcher" -n 2 --oversubscribe --bind-to none --mca btl self,ibring --mca mpi_yield_when_idle 1 \
        --mca btl_ibring_stats 1 "${@:2}" taskset -c 1 "$program" "numa_placement=$1" 2>&1 | tee "$fake/output"
    [[ $(grep -c " device=rxe$1:1 " "$fake/output") == 2 ]]
}

run_on_node_1 1 --mca btl_ibring_max_rails 1
run_on_node_1 0 --mca btl_ibring_if_include rxe0
