# Prints the kit's table, and fails if one of our times is missing.
# The first file has each row's label and goals. The second has label, column and nanoseconds, sorted.

function median(label, column, n) {
  n = count[label, column]
  return n ? (times[label, column, int((n + 1) / 2)] + times[label, column, int(n / 2) + 1]) / 2 : 0
}

function microseconds(nanoseconds) { return nanoseconds ? sprintf("%.1f", nanoseconds / 1000) : "-" }

function ratio(theirs, ours) { return theirs && ours ? theirs / ours : 0 }

FNR == NR { labels[++rows] = $1; speed_up[$1] = $2 + 0; share[$1] = $3 + 0; next }

{ times[$1, $2, ++count[$1, $2]] = $3 }

END {
  format = "%-28s %10s %10s %8s %10s %8s  %s\n"
  printf format, "median, in microseconds", "ours", "LLVM 19", "speed-up", "floor", "of floor", "goal"
  for (i = 1; i <= rows; i++) {
    label = labels[i]
    ours = median(label, "ours")
    llvm = median(label, "llvm")
    other = median(label, "llvm-no-events")
    if (other && (!llvm || other < llvm))
      llvm = other
    floor = median(label, "floor")
    gain = ratio(llvm, ours)
    near = ratio(floor, ours)

    goal = speed_up[label] ? speed_up[label] "x" : ""
    if (share[label])
      goal = goal (goal ? " or " : "") sprintf("%.0f%% of floor", 100 * share[label])
    met = (speed_up[label] && gain >= speed_up[label]) || (share[label] && near >= share[label])
    known = (speed_up[label] && gain) || (share[label] && near)
    printf format, label, microseconds(ours), microseconds(llvm), gain ? sprintf("%.2fx", gain) : "-",
      microseconds(floor), near ? sprintf("%.0f%%", 100 * near) : "-",
      goal ": " (met ? "met" : known ? "MISSED" : "unknown")
    if (!ours)
      incomplete = 1
  }
  exit incomplete
}
