"""The shell scripts that run beside a task's commands. They need only a POSIX `sh`."""

SHELL = "/bin/sh"
# In the command line of each of our processes. The wrapper's text travels in a variable of this name.
MARKER = "_RUNNER_SHELL"

# Process 1, which no signal from inside can end. It starts the entrypoint, if there is one,
# collects orphans while it waits, and exits when the runner's end of its input closes.
KEEP_ALIVE = (
    f": {MARKER}; exec 3<&0; [ $# = 0 ] || {{ \"$@\" 3<&- & }}; trap '' INT; "
    "while :; do (while read -r _; do :; done <&3; exit 7) & wait $!; [ $? = 7 ] && exit; done"
)
# Before that, holds the entrypoint back until a line arrives.
GATE = "read -r _ || exit; "

# Reads /proc/$1/stat. A program's name may hold anything, even a newline, so only what follows it counts.
_STAT = """
_stat() {
  _last=
  while read -r _line; do _last=$_line; done <"/proc/$1/stat"
  [ -n "$_last" ] || return
  set -- ${_last##*) }
  _state=$1 _parent=$2 _session=$4 _threads=${18} _born=${20}
}
"""

# Runs "$@", and says on lines that start with $_mark when it began and how it ended. Standard error goes to
# the descriptor $_errors: 1 to merge it, or 3 to keep it apart, and then the last line goes to both.
# The engine closes a command's output soon after it exits, which would kill a server left in the
# background at its next line of log. So if anything is left, this shell stays, asleep.
WRAPPER = (
    _STAT
    + """
_count_kills() {
  _kills=0
  for _file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    while read -r _name _value; do [ "$_name" != oom_kill ] || _kills=$_value; done <"$_file"
  done
}
_read_hosts() {
  _hosts=
  [ -f /etc/hosts ] || return
  while [ ${#_hosts} -lt 16384 ] && read -r _line; do _hosts="$_hosts$_line "; done </etc/hosts
  _hosts=$_hosts$_line
}
trap : HUP INT QUIT TERM USR1 USR2
exec 3>&2 2>/dev/null
_stat $$; _count_kills; _read_hosts; _began=$_born _before=$_kills _old_hosts=$_hosts
echo "$_mark $$ $_began"
(exec "$@" 2>&$_errors 3>&-)
_code=$? _left=0 _edited=0 _shm=0
_count_kills
_read_hosts; [ "$_hosts" = "$_old_hosts" ] || _edited=1
for _path in /dev/shm/* /dev/shm/.[!.]*; do [ ! -e "$_path" ] || _shm=1; done
for _path in /proc/[0-9]*; do
  [ "$_path" != /proc/$$ ] || continue
  # One that has just gone may have left a child.
  _stat "${_path#/proc/}" && { [ "$_born" -lt "$_began" ] || [ "$_session" = 1 ]; } || { _left=1; break; }
done
_report="$_mark $_code $((_kills - _before)) $_left $_edited $_shm"
[ $_errors = 1 ] || echo "$_report" >&3
echo "$_report"
while [ $_left = 1 ]; do kill -STOP $$; done
exit $_code
"""
)

# Runs in a clean container that shares the sandbox's process ids. It kills each process born since
# ($1 ticks, pid $2), unless it or an ancestor is older or is in one of the sessions $3.
# A process can change neither its age nor, except to a new one, its session.
REAPER = (
    _STAT
    + """
tick=$1 first=$2 sessions=" 1 $3 "
spared() {
  ancestor=$1
  while :; do
    case $sessions in *" $_session "*) return ;; esac
    [ "$_born" -lt "$tick" ] && return
    [ "$_born" = "$tick" ] && [ "$ancestor" -lt "$first" ] && return
    ancestor=$_parent
    [ "$ancestor" -gt 1 ] && _stat "$ancestor" || return 1
  done
}
sweep() {
  found=0
  for path in /proc/[0-9]*; do
    pid=${path#/proc/}
    [ "$pid" != $$ ] || continue
    _stat "$pid" || { found=1; continue; }
    [ "$_state" = Z ] && [ "$_threads" = 1 ] && continue
    spared "$pid" || { kill -KILL "$pid"; found=1; }
  done
}
exec 2>/dev/null
sweep
echo signalled
read -r _ || exit
while sweep; [ $found = 1 ]; do sleep 0.02; done
echo confirmed
"""
)

# Starts "$@" once its terminal has a size, or after a second.
AWAIT_SIZE = (
    "for _ in 1 2 3 4 5 6 7 8 9 10; do "
    '[ "$(stty size 2>/dev/null)" = "0 0" ] || break; sleep 0.1; done; exec "$@"'
)
