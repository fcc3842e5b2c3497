#!/bin/bash
# A mesh over a Slurm allocation, with keys made for this job. Submit it from a shared folder.
#   sbatch meshcast.sbatch python3 job.py    runs the job against the mesh, and ends with it
#   sbatch meshcast.sbatch                   serves until it is cancelled
#SBATCH --job-name=meshcast
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
set -euo pipefail

# Jobs that share a node should not share ports.
port=$((20000 + SLURM_JOB_ID % 5000 * 2))
host=$(uname -n) # $HOSTNAME may be inherited from the login node
folder=$PWD/meshcast-$SLURM_JOB_ID
mkdir -m 700 "$folder"
trap 'rm -r "$folder"' EXIT
for name in broker worker client; do
    meshcast keygen "$folder/$name" >/dev/null
done
cat >"$folder/mesh.yaml" <<EOF
listen: tcp://*:$port
workers_listen: tcp://*:$((port + 1))
security: {key: broker.key_secret, clients: client.key, workers: worker.key}
meshes:
  main:
    shape: host=$SLURM_JOB_NUM_NODES,gpu=$SLURM_NTASKS_PER_NODE
    launch: external
EOF

exec 3< <(exec meshcast up "$folder/mesh.yaml")
broker=$!
export MESHCAST_BROKER_KEY=$folder/broker.key
{
    # Nothing restarts a task, so the mesh ends with the first that fails.
    srun --kill-on-bad-exit --distribution=block meshcast worker \
        --connect "tcp://$host:$((port + 1))" --key "$folder/worker.key_secret" || true
    kill "$broker" 2>/dev/null
} &

read -r -u 3 _ # `ready`, once every worker is up
export MESHCAST_CONNECT=tcp://$host:$port MESHCAST_KEY=$folder/client.key_secret
printf 'export %s=%q\n' MESHCAST_CONNECT "$MESHCAST_CONNECT" MESHCAST_KEY "$MESHCAST_KEY" \
    MESHCAST_BROKER_KEY "$MESHCAST_BROKER_KEY"
if (($#)); then
    "$@"
    kill "$broker"
fi
wait "$broker"
