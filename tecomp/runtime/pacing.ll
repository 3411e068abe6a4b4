
; Whether the pool (pool.ll) should leave a short job to its caller. Where cores share no cache, moving the data of such
; a job can cost more than its work, and the host of a virtual machine may move the cores at any time. So a stream of
; short jobs is timed in windows of 2 ms. Now and then a window tries the other way, which stays if it is quicker.
; All this belongs to the caller that holds @busy.

@pace.alone = internal global i1 false
@pace.on_trial = internal global i1 false
@pace.last_job = internal global i64 0
@pace.opened = internal global i64 0        ; when this window began
@pace.work = internal global i64 0          ; the estimates of its jobs so far
@pace.before = internal global double 0.0   ; time over work, in the window before a trial
@pace.patience = internal global i64 1      ; windows from one trial to the next: 1 after a change, doubling up to 64
@pace.waited = internal global i64 0

; For a job that starts at %time, and is estimated to take %nanoseconds on one thread.
define internal i1 @goes_alone(i64 %time, i64 %nanoseconds) nounwind {
start:
  %was.alone = load i1, ptr @pace.alone
  %on.trial = load i1, ptr @pace.on_trial
  %opened = load i64, ptr @pace.opened
  %work = load i64, ptr @pace.work
  %patience = load i64, ptr @pace.patience
  %last = load i64, ptr @pace.last_job
  store i64 %time, ptr @pace.last_job
  %gap = sub i64 %time, %last
  %streams = icmp ult i64 %gap, 300000
  br i1 %streams, label %measure, label %restart
restart:
  ; Other work has come between, so nothing speaks for going alone any more. If it was winning, it is soon tried again.
  %settled = xor i1 %on.trial, true
  %was.winning = and i1 %was.alone, %settled
  %soon = select i1 %was.winning, i64 1, i64 %patience
  store i64 %soon, ptr @pace.patience
  br label %open
measure:
  %elapsed = sub i64 %time, %opened
  %is.over = icmp uge i64 %elapsed, 2000000
  br i1 %is.over, label %close, label %add
add:
  %more = add i64 %work, %nanoseconds
  store i64 %more, ptr @pace.work
  ret i1 %was.alone
close:
  ; Threads get a tenth in hand, since they lose a window's start to waking.
  %elapsed.real = uitofp i64 %elapsed to double
  %work.real = uitofp i64 %work to double
  %ratio = fdiv double %elapsed.real, %work.real
  %handicap = select i1 %was.alone, double 1.125, double 1.0
  %pace = fmul double %ratio, %handicap
  %other = xor i1 %was.alone, true
  br i1 %on.trial, label %judge, label %count
count:
  store double %pace, ptr @pace.before
  %waited.before = load i64, ptr @pace.waited
  %waited = add i64 %waited.before, 1
  %is.due = icmp sge i64 %waited, %patience
  %left = select i1 %is.due, i64 0, i64 %waited
  store i64 %left, ptr @pace.waited
  %next = xor i1 %was.alone, %is.due
  br label %open
judge:
  %before = load double, ptr @pace.before
  %wins = fcmp olt double %pace, %before
  %doubled = shl i64 %patience, 1
  %longer = call i64 @llvm.smin.i64(i64 %doubled, i64 64)
  %until = select i1 %wins, i64 1, i64 %longer
  store i64 %until, ptr @pace.patience
  %winner = xor i1 %other, %wins
  br label %open
open:
  %alone = phi i1 [false, %restart], [%next, %count], [%winner, %judge]
  %tries = phi i1 [false, %restart], [%is.due, %count], [false, %judge]
  store i1 %alone, ptr @pace.alone
  store i1 %tries, ptr @pace.on_trial
  store i64 %time, ptr @pace.opened
  store i64 %nanoseconds, ptr @pace.work
  ret i1 %alone
}
