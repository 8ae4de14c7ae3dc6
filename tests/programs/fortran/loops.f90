! Loops are shared among real threads and teams, and each iteration runs once.
! ENV: OMP_NUM_THREADS=6
! CPU-ONLY
program loops
  use omp_lib
  implicit none
  integer, parameter :: n = 1001

  call combined_loop()
  call teams_share_a_loop()
  call limits_on_threads(2)
  call nested_parallel_loop()
  call long_counter_and_empty_loop(0)
  call tasks_know_their_team()
  !$omp parallel num_threads(2)
  call teams_share_a_loop()
  call loop_ignores_the_host_threads()
  !$omp end parallel

contains

  subroutine combined_loop()
    integer :: runs(n), thread(n), i, total, largest
    runs = 0
    total = 5
    largest = 0
    !$omp target teams distribute parallel do num_teams(3) map(tofrom: runs) map(from: thread) &
    !$omp   reduction(+: total) reduction(max: largest)
    do i = 1, n
      runs(i) = runs(i) + 1
      thread(i) = omp_get_team_num() * 6 + omp_get_thread_num()
      total = total + i
      largest = max(largest, i)
    end do
    if (any(runs /= 1)) error stop "an iteration did not run once"
    if (total /= 5 + n * (n + 1) / 2 .or. largest /= n) error stop "wrong reduction"
    if (.not. all([(any(thread == i), i = 0, 17)])) error stop "a thread had no work"
  end subroutine

  subroutine teams_share_a_loop()
    integer :: team(8), teams(8), i, total
    total = 0
    !$omp target teams distribute num_teams(4) map(from: team, teams) reduction(+: total)
    do i = 1, 8
      team(i) = omp_get_team_num()
      teams(i) = omp_get_num_teams()
      total = total + i
    end do
    if (any(team /= [0, 0, 1, 1, 2, 2, 3, 3]) .or. any(teams /= 4)) error stop "wrong teams"
    if (total /= 36) error stop "wrong reduction over teams"
  end subroutine

  subroutine limits_on_threads(limit)
    integer, intent(in) :: limit
    integer :: threads(4), i
    !$omp target teams distribute parallel do thread_limit(2) map(from: threads)
    do i = 1, 4
      threads(i) = omp_get_num_threads()
    end do
    if (any(threads /= 2)) error stop "thread_limit was ignored"
    !$omp target parallel do num_threads(limit + 1) map(from: threads)
    do i = 1, 4
      threads(i) = omp_get_num_threads()
    end do
    if (any(threads /= limit + 1)) error stop "num_threads was ignored"
    !$omp target parallel do if(parallel: limit < 0) map(from: threads)
    do i = 1, 4
      threads(i) = omp_get_num_threads()
    end do
    if (any(threads /= 1)) error stop "if was ignored"
  end subroutine

  subroutine nested_parallel_loop()
    integer :: grid(7, 5), row, column
    grid = 0
    !$omp target teams distribute num_teams(2) map(tofrom: grid)
    do column = 1, 5
      !$omp parallel do
      do row = 1, 7
        grid(row, column) = grid(row, column) + row + 7 * (column - 1)
      end do
    end do
    if (any(reshape(grid, [35]) /= [(row, row = 1, 35)])) error stop "wrong nested loop"
  end subroutine

  subroutine tasks_know_their_team()
    integer :: tasks(3), i
    tasks = 0
    !$omp target teams num_teams(3) map(tofrom: tasks)
    !$omp parallel private(i)
    do i = 1, 10
      !$omp task
      !$omp atomic
      tasks(omp_get_team_num() + 1) = tasks(omp_get_team_num() + 1) + 1
      !$omp end task
    end do
    !$omp end parallel
    !$omp end target teams
    if (any(tasks /= 60)) error stop "a task ran in the wrong team"
  end subroutine

  subroutine loop_ignores_the_host_threads()
    integer :: runs(10), i
    runs = 0
    !$omp target map(tofrom: runs)
    !$omp do
    do i = 1, 10
      runs(i) = runs(i) + 1
    end do
    !$omp end target
    if (any(runs /= 1)) error stop "the loop was shared with the host's threads"
  end subroutine

  subroutine long_counter_and_empty_loop(zero)
    integer, intent(in) :: zero
    integer(8) :: i, total
    total = 0
    !$omp target teams distribute parallel do reduction(+: total)
    do i = 2_8**40, 2_8**40 - 6, -3
      total = total + i
    end do
    !$omp target teams distribute parallel do reduction(+: total)
    do i = 1, zero
      total = total + 1
    end do
    if (total /= 3 * 2_8**40 - 9) error stop "wrong 64-bit loop"
  end subroutine
end program
