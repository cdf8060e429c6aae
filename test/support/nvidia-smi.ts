/** A stand-in for nvidia-smi on a machine with a small GPU and a large one. */
export const NVIDIA_SMI = `#!/bin/sh
small='GPU-aaaa1111-0000-0000-0000-000000000001'
large='GPU-bbbb2222-0000-0000-0000-000000000002'
row() {
  echo "$fields" | sed "s/,/, /g; s/index/$1/; s/uuid/$2/; s/memory.total/$3/; s/compute_cap/$4/; s/ecc.mode.current/$5/
    s/pci.bus_id/00000000:4$1:00.0/; s/driver_version/550.54.15/; s/utilization.gpu/$((50 * $1))/; s/memory.used/$(($3 / 2))/
    s/name/$6/"
}
case "$1" in
--query-gpu=*)
  fields=\${1#*=}
  row 0 $small 8192 6.1 '[N\\/A]' 'GeForce GTX 1080'
  row 1 $large 40960 8.0 Enabled 'NVIDIA A100, SXM4' ;;
-L)
  echo "GPU 0: GeForce GTX 1080 (UUID: $small)"
  echo "GPU 1: NVIDIA A100, SXM4 (UUID: $large)"
  # instances
  ;;
*) echo '| NVIDIA-SMI 550.54.15    Driver Version: 550.54.15    CUDA Version: 12.4 |' ;;
esac
`;
