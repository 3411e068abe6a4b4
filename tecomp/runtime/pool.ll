; The thread pool behind `tecomp_parallel` (ir/frame.py). It is the same for every CPU, and needs only POSIX.
;
; A job is cut into chunks, and each thread is dealt a run of them: its share. A thread takes its own chunks from
; the front, so it meets the same data call after call, and then takes other threads' from the back. A worker reads
; the job only after it has claimed a chunk, and the job lasts until every claimed chunk is done. So a worker that
; comes late, or never, holds nobody up.

@tecomp_threads = hidden global i64 1       ; from 1 to 256; changed only while the pool is stopped

; These belong to the caller that holds @busy.
@busy = internal global i64 0, align 128
@workers = internal global i64 0
@handles = internal global [256 x i64] zeroinitializer
@last_end = internal global i64 0           ; of the last job that left workers asleep

@task = internal global ptr null, align 128
@closure = internal global ptr null
@chunk_size = internal global i64 0
@longer_chunks = internal global i64 0      ; so many chunks, the first ones, have one more item
@width = internal global i64 0              ; threads that have a share
@status = internal global i64 0
@float_mode = internal global [8 x i64] zeroinitializer    ; the caller's fenv_t: its rounding, and whether it flushes

@epoch = internal global i64 0, align 128   ; counts jobs
@quit = internal global i64 0
@asleep = internal global i64 0             ; whether any worker is
@unfinished = internal global i64 0, align 128
; A share is its first unclaimed chunk in the low 32 bits and its end in the high ones, alone in its cache line.
@shares = internal global [256 x [16 x i64]] zeroinitializer, align 128
@mutex = internal global [16 x i64] zeroinitializer, align 128
@alarm = internal global [16 x i64] zeroinitializer

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i32 @fegetenv(ptr)
declare i32 @fesetenv(ptr)
declare i32 @timespec_get(ptr, i32)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

; Nanoseconds. Differences are compared unsigned, so a clock that is set back only ends a wait early.
define hidden i64 @tecomp_now() nounwind {
  %time = alloca [2 x i64]
  call i32 @timespec_get(ptr %time, i32 1)
  %seconds = load i64, ptr %time
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}

; Runs chunks, for thread %me of %width, until no share has any left.
define internal void @drain(i64 %me, i64 %width) nounwind {
start:
  br label %look
look:
  %owner = phi i64 [%me, %start], [%owner, %claim], [%owner, %done], [%neighbour, %move]
  %share = getelementptr [16 x i64], ptr @shares, i64 %owner
  %state = load atomic i64, ptr %share monotonic, align 8
  %front = and i64 %state, 4294967295
  %end = lshr i64 %state, 32
  %any = icmp ult i64 %front, %end
  br i1 %any, label %claim, label %move
claim:
  %mine = icmp eq i64 %owner, %me
  %back = sub i64 %end, 1
  %chunk = select i1 %mine, i64 %front, i64 %back
  %change = select i1 %mine, i64 1, i64 -4294967296
  %rest = add i64 %state, %change
  %swap = cmpxchg ptr %share, i64 %state, i64 %rest acquire monotonic
  %claimed = extractvalue {i64, i1} %swap, 1
  br i1 %claimed, label %check, label %look
check:
  %status = load atomic i64, ptr @status monotonic, align 8
  %healthy = icmp eq i64 %status, 0
  br i1 %healthy, label %prepare, label %done
prepare:
  %is.caller = icmp eq i64 %me, 0
  br i1 %is.caller, label %run, label %imitate
imitate:
  call i32 @fesetenv(ptr @float_mode)
  br label %run
run:
  %size = load i64, ptr @chunk_size
  %longer = load i64, ptr @longer_chunks
  %plain = mul i64 %chunk, %size
  %extra = call i64 @llvm.smin.i64(i64 %chunk, i64 %longer)
  %begin = add i64 %plain, %extra
  %is.longer = icmp slt i64 %chunk, %longer
  %one.more = zext i1 %is.longer to i64
  %length = add i64 %size, %one.more
  %stop = add i64 %begin, %length
  %task = load ptr, ptr @task
  %closure = load ptr, ptr @closure
  %result = call i64 %task(ptr %closure, i64 %begin, i64 %stop)
  %fine = icmp eq i64 %result, 0
  br i1 %fine, label %done, label %failed
failed:
  store atomic i64 %result, ptr @status monotonic, align 8
  br label %done
done:
  atomicrmw sub ptr @unfinished, i64 1 release
  br label %look
move:
  %following = add i64 %owner, 1
  %wraps = icmp eq i64 %following, %width
  %neighbour = select i1 %wraps, i64 0, i64 %following
  %round = icmp eq i64 %neighbour, %me
  br i1 %round, label %finish, label %look
finish:
  ret void
}

; After its last job a worker stays awake for 300 us: enough to bridge Python code between two calls.
define internal ptr @worker(ptr %argument) nounwind {
start:
  %me = ptrtoint ptr %argument to i64
  br label %rested
rested:
  %seen.before = phi i64 [-1, %start], [%epoch, %work], [%seen, %wake]
  %since = call i64 @tecomp_now()
  br label %poll
poll:
  %seen = phi i64 [%seen.before, %rested], [%epoch, %yield]
  %epoch = load atomic i64, ptr @epoch acquire, align 8
  %quit = load atomic i64, ptr @quit monotonic, align 8
  %leaves = icmp ne i64 %quit, 0
  br i1 %leaves, label %finish, label %compare
compare:
  %width = load atomic i64, ptr @width monotonic, align 8
  %fresh = icmp ne i64 %epoch, %seen
  %wanted = icmp slt i64 %me, %width
  %works = and i1 %fresh, %wanted
  br i1 %works, label %work, label %idle
work:
  call void @drain(i64 %me, i64 %width)
  br label %rested
idle:
  %time = call i64 @tecomp_now()
  %waited = sub i64 %time, %since
  %patient = icmp ult i64 %waited, 300000
  br i1 %patient, label %yield, label %tired
yield:
  call i32 @sched_yield()
  br label %poll
tired:
  call i32 @pthread_mutex_lock(ptr @mutex)
  store atomic i64 1, ptr @asleep seq_cst, align 8
  %latest = load atomic i64, ptr @epoch seq_cst, align 8
  %quiet = icmp eq i64 %latest, %epoch
  br i1 %quiet, label %sleep, label %wake
sleep:
  call i32 @pthread_cond_wait(ptr @alarm, ptr @mutex)
  br label %wake
wake:
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %rested
finish:
  ret ptr null
}

; Wakes the sleepers, and starts workers until %width threads can work or the system gives no more.
define internal void @rouse(i64 %width) nounwind {
start:
  %existing = load i64, ptr @workers
  %first = icmp eq i64 %existing, 0
  br i1 %first, label %initialize, label %ring
initialize:
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @alarm, ptr null)
  br label %ring
ring:
  call i32 @pthread_mutex_lock(ptr @mutex)
  store atomic i64 0, ptr @asleep monotonic, align 8
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @alarm)
  br label %count
count:
  %workers = phi i64 [%existing, %ring], [%number, %create]
  store i64 %workers, ptr @workers
  %number = add i64 %workers, 1
  %short = icmp slt i64 %number, %width
  br i1 %short, label %create, label %finish
create:
  %handle = getelementptr i64, ptr @handles, i64 %number
  %argument = inttoptr i64 %number to ptr
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr @worker, ptr %argument)
  %created = icmp eq i32 %error, 0
  br i1 %created, label %count, label %finish
finish:
  ret void
}

; Even blocks of at most %most steps. If they are tasks, %others times over, they shrink to suit the threads.
define hidden i64 @tecomp_block_size(i64 %steps, i64 %most, i64 %least, i64 %others) nounwind {
start:
  %some = call i64 @llvm.smax.i64(i64 %steps, i64 1)
  %last = sub i64 %some, 1
  %further = udiv i64 %last, %most
  %fewest = add i64 %further, 1
  %threads = load atomic i64, ptr @tecomp_threads monotonic, align 8
  %tasks = mul i64 %fewest, %others
  %plenty = shl i64 %threads, 4
  %less = sub i64 %tasks, 1
  %scarce = icmp ult i64 %less, %plenty
  %splits = icmp sgt i64 %some, %least
  %matters = and i1 %scarce, %splits
  br i1 %matters, label %share, label %divide
share:
  ; The other tasks may be uneven, so the threads share this axis alone if its blocks can stay long.
  %enough = mul i64 %plenty, %least
  %quarter = lshr i64 %enough, 2
  %long = icmp sge i64 %some, %quarter
  %beside = select i1 %long, i64 1, i64 %others
  %counted = mul i64 %fewest, %beside
  %counted.last = sub i64 %counted, 1
  %rounds.last = udiv i64 %counted.last, %threads
  %rounds = add i64 %rounds.last, 1
  %even = mul i64 %rounds, %threads
  %even.last = sub i64 %even, 1
  %wanted.last = udiv i64 %even.last, %beside
  %wanted = add i64 %wanted.last, 1
  br label %divide
divide:
  %blocks = phi i64 [%fewest, %start], [%wanted, %share]
  %size.last = udiv i64 %last, %blocks
  %size = add i64 %size.last, 1
  %result = call i64 @llvm.smax.i64(i64 %size, i64 %least)
  ret i64 %result
}

define hidden i64 @tecomp_parallel(ptr %task, ptr %closure, i64 %count, i64 %nanoseconds) nounwind {
start:
  ; A thread is worth having for 2 us of work or more.
  %threads = load atomic i64, ptr @tecomp_threads monotonic, align 8
  %worthwhile = ashr i64 %nanoseconds, 11
  %useful = call i64 @llvm.smin.i64(i64 %worthwhile, i64 %count)
  %width = call i64 @llvm.smin.i64(i64 %useful, i64 %threads)
  %several = icmp sgt i64 %width, 1
  br i1 %several, label %acquire, label %alone
acquire:
  %taken = atomicrmw xchg ptr @busy, i64 1 acquire
  %free = icmp eq i64 %taken, 0
  br i1 %free, label %sort, label %alone
sort:
  %short = icmp slt i64 %nanoseconds, 65536
  br i1 %short, label %pace, label %cut
pace:
  %now = call i64 @tecomp_now()
  %goes.alone = call i1 @goes_alone(i64 %now, i64 %nanoseconds)
  br i1 %goes.alone, label %leave, label %cut
leave:
  store atomic i64 0, ptr @busy release, align 8
  br label %alone
alone:
  %some = icmp sgt i64 %count, 0
  br i1 %some, label %serial, label %nothing
serial:
  %result = call i64 %task(ptr %closure, i64 0, i64 %count)
  ret i64 %result
nothing:
  ret i64 0
cut:
  ; A share has 2 to 16 chunks, of about 16 us or more: more chunks even out the threads, fewer cost less.
  %each = udiv i64 %nanoseconds, %width
  %pieces = lshr i64 %each, 14
  %pieces.low = call i64 @llvm.smax.i64(i64 %pieces, i64 2)
  %pieces.high = call i64 @llvm.smin.i64(i64 %pieces.low, i64 16)
  %most = udiv i64 %count, %width
  %per.share = call i64 @llvm.smin.i64(i64 %pieces.high, i64 %most)
  %even = mul i64 %per.share, %width
  %few = icmp eq i64 %per.share, %most
  %chunks = select i1 %few, i64 %count, i64 %even
  %size = udiv i64 %count, %chunks
  %longer = urem i64 %count, %chunks
  call i32 @fegetenv(ptr @float_mode)
  store ptr %task, ptr @task
  store ptr %closure, ptr @closure
  store i64 %size, ptr @chunk_size
  store i64 %longer, ptr @longer_chunks
  store atomic i64 %width, ptr @width monotonic, align 8
  store atomic i64 0, ptr @status monotonic, align 8
  store atomic i64 %chunks, ptr @unfinished monotonic, align 8
  br label %deal
deal:
  %thread = phi i64 [0, %cut], [%next, %deal]
  %front = phi i64 [0, %cut], [%end, %deal]
  %next = add i64 %thread, 1
  %scaled = mul i64 %next, %chunks
  %end = udiv i64 %scaled, %width
  %high = shl i64 %end, 32
  %state = or i64 %high, %front
  %share = getelementptr [16 x i64], ptr @shares, i64 %thread
  store atomic i64 %state, ptr %share release, align 8
  %more = icmp slt i64 %next, %width
  br i1 %more, label %deal, label %announce
announce:
  atomicrmw add ptr @epoch, i64 1 seq_cst
  %asleep = load atomic i64, ptr @asleep seq_cst, align 8
  %workers = load i64, ptr @workers
  %helpers = sub i64 %width, 1
  %sleeping = icmp ne i64 %asleep, 0
  %missing = icmp slt i64 %workers, %helpers
  %cold = or i1 %sleeping, %missing
  br i1 %cold, label %weigh, label %work
weigh:
  ; Waking costs tens of microseconds. It pays for 150 us of work, or when jobs come within 100 us of each other.
  %time = call i64 @tecomp_now()
  %last = load i64, ptr @last_end
  %gap = sub i64 %time, %last
  %frequent = icmp ult i64 %gap, 100000
  %long = icmp sgt i64 %nanoseconds, 150000
  %pays = or i1 %frequent, %long
  br i1 %pays, label %wake, label %unaided
wake:
  call void @rouse(i64 %width)
  br label %work
unaided:
  call void @drain(i64 0, i64 %width)
  %ended = call i64 @tecomp_now()
  store i64 %ended, ptr @last_end
  br label %wait
work:
  call void @drain(i64 0, i64 %width)
  br label %wait
wait:
  ; Yielding may give the core away for milliseconds, so it comes only after some microseconds of spinning.
  %spins = phi i16 [1, %work], [1, %unaided], [1, %yield], [%spun, %spin]
  %unfinished = load atomic i64, ptr @unfinished acquire, align 8
  %over = icmp eq i64 %unfinished, 0
  br i1 %over, label %finish, label %spin
spin:
  %spun = add i16 %spins, 1
  %weary = icmp eq i16 %spun, 0
  br i1 %weary, label %yield, label %wait
yield:
  call i32 @sched_yield()
  br label %wait
finish:
  %status = load atomic i64, ptr @status monotonic, align 8
  store atomic i64 0, ptr @busy release, align 8
  ret i64 %status
}

; Gives 0 if a job is in hand. Else it ends the workers, and until `tecomp_pool_resume` every job runs on its caller alone.
define hidden i64 @tecomp_pool_try_stop() nounwind {
start:
  %taken = atomicrmw xchg ptr @busy, i64 1 acquire
  %free = icmp eq i64 %taken, 0
  br i1 %free, label %dismiss, label %occupied
occupied:
  ret i64 0
dismiss:
  store atomic i64 1, ptr @quit monotonic, align 8
  atomicrmw add ptr @epoch, i64 1 seq_cst
  call void @rouse(i64 0)
  %workers = load i64, ptr @workers
  br label %count
count:
  %left = phi i64 [%workers, %dismiss], [%fewer, %join]
  %none = icmp eq i64 %left, 0
  br i1 %none, label %finish, label %join
join:
  %handle.at = getelementptr i64, ptr @handles, i64 %left
  %handle = load i64, ptr %handle.at
  call i32 @pthread_join(i64 %handle, ptr null)
  %fewer = sub i64 %left, 1
  br label %count
finish:
  store i64 0, ptr @workers
  store atomic i64 0, ptr @quit monotonic, align 8
  ret i64 1
}

define hidden void @tecomp_pool_resume() nounwind {
  store atomic i64 0, ptr @busy release, align 8
  ret void
}

; For the child of a fork, which has none of the workers, nor the caller of a job in hand.
define hidden void @tecomp_pool_forget() nounwind {
  store i64 0, ptr @workers
  store i64 0, ptr @quit
  store i64 0, ptr @busy
  ret void
}
