; Scratch memory (ir/frame.py). The C library gives large freed blocks back to the system, and faulting them in again
; can cost more than a kernel's own work. So the latest large blocks are kept, up to 128 MiB in all.
;
; The two words before a block hold its size and what malloc returned.

@keeper = internal global i64 0, align 128   ; a lock that nobody waits for: malloc and free serve instead
@kept = internal global [16 x ptr] zeroinitializer
@kept_bytes = internal global i64 0
@oldest = internal global i64 0

declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)

define internal i64 @block_size(ptr %block) alwaysinline nounwind {
  %header = getelementptr i64, ptr %block, i64 -2
  %size = load i64, ptr %header
  ret i64 %size
}

define internal void @give_back(ptr %block) alwaysinline nounwind {
  %header = getelementptr i64, ptr %block, i64 -1
  %raw = load ptr, ptr %header
  call void @free(ptr %raw)
  ret void
}

; Whether a block of this size, from 512 KiB to 64 MiB, is worth keeping, and the lock was free.
define internal i1 @may_keep(i64 %size) alwaysinline nounwind {
  %above = sub i64 %size, 524288
  %suits = icmp ule i64 %above, 66584576
  br i1 %suits, label %lock, label %no
lock:
  %taken = atomicrmw xchg ptr @keeper, i64 1 acquire
  %free = icmp eq i64 %taken, 0
  ret i1 %free
no:
  ret i1 false
}

; Empties a slot, and gives its block.
define internal ptr @take_kept(ptr %slot) alwaysinline nounwind {
  %block = load ptr, ptr %slot
  store ptr null, ptr %slot
  %size = call i64 @block_size(ptr %block)
  %before = load i64, ptr @kept_bytes
  %after = sub i64 %before, %size
  store i64 %after, ptr @kept_bytes
  ret ptr %block
}

define hidden ptr @tecomp_allocate(i64 %size) nounwind {
start:
  %locked = call i1 @may_keep(i64 %size)
  br i1 %locked, label %look, label %fresh
look:
  %number = phi i64 [0, %start], [%next, %onward]
  %slot = getelementptr ptr, ptr @kept, i64 %number
  %candidate = load ptr, ptr %slot
  %empty = icmp eq ptr %candidate, null
  br i1 %empty, label %onward, label %compare
compare:
  ; It may be up to a quarter larger.
  %offered = call i64 @block_size(ptr %candidate)
  %spare = sub i64 %offered, %size
  %quarter = lshr i64 %size, 2
  %fits = icmp ule i64 %spare, %quarter
  br i1 %fits, label %reuse, label %onward
reuse:
  %found = call ptr @take_kept(ptr %slot)
  store atomic i64 0, ptr @keeper release, align 8
  ret ptr %found
onward:
  %next = add i64 %number, 1
  %more = icmp ult i64 %next, 16
  br i1 %more, label %look, label %unlock
unlock:
  store atomic i64 0, ptr @keeper release, align 8
  br label %fresh
fresh:
  %possible = icmp sge i64 %size, 0
  br i1 %possible, label %ask, label %fail
ask:
  %request = add i64 %size, 80
  %raw = call ptr @malloc(i64 %request)
  %refused = icmp eq ptr %raw, null
  br i1 %refused, label %fail, label %align
align:
  %address = ptrtoint ptr %raw to i64
  %last = add i64 %address, 80
  %aligned = and i64 %last, -64
  %padding = sub i64 %aligned, %address
  %block = getelementptr i8, ptr %raw, i64 %padding
  %size.header = getelementptr i64, ptr %block, i64 -2
  store i64 %size, ptr %size.header
  %raw.header = getelementptr i64, ptr %block, i64 -1
  store ptr %raw, ptr %raw.header
  %huge = icmp uge i64 %size, 4194304
  br i1 %huge, label %advise, label %done
advise:
  ; Linux's MADV_HUGEPAGE, as NumPy asks for its own large arrays. Where it fails, nothing changes.
  %page.address = add i64 %aligned, 65535
  %page.start = and i64 %page.address, -65536
  %page = inttoptr i64 %page.start to ptr
  %length = sub i64 %size, 65536
  call i32 @madvise(ptr %page, i64 %length, i32 14)
  br label %done
done:
  ret ptr %block
fail:
  ret ptr null
}

define hidden void @tecomp_release(ptr %block) nounwind {
start:
  %nothing = icmp eq ptr %block, null
  br i1 %nothing, label %done, label %weigh
weigh:
  %size = call i64 @block_size(ptr %block)
  %locked = call i1 @may_keep(i64 %size)
  br i1 %locked, label %look, label %drop
drop:
  call void @give_back(ptr %block)
  ret void
look:
  ; Slots are visited in turn. One is emptied if the total would be too large, or after a whole round with no room.
  %visits = phi i64 [0, %weigh], [%visited, %onward]
  %number = load i64, ptr @oldest
  %following = add i64 %number, 1
  %wrapped = and i64 %following, 15
  store i64 %wrapped, ptr @oldest
  %slot = getelementptr ptr, ptr @kept, i64 %number
  %held = load ptr, ptr %slot
  %bytes = load i64, ptr @kept_bytes
  %total = add i64 %bytes, %size
  %room = icmp ule i64 %total, 134217728
  %empty = icmp eq ptr %held, null
  br i1 %empty, label %vacant, label %occupied
vacant:
  br i1 %room, label %keep, label %onward
occupied:
  %patient = icmp ult i64 %visits, 16
  %spared = and i1 %room, %patient
  br i1 %spared, label %onward, label %evict
evict:
  %old = call ptr @take_kept(ptr %slot)
  call void @give_back(ptr %old)
  store i64 %number, ptr @oldest
  br label %onward
onward:
  %visited = add i64 %visits, 1
  br label %look
keep:
  store ptr %block, ptr %slot
  store i64 %total, ptr @kept_bytes
  store atomic i64 0, ptr @keeper release, align 8
  br label %done
done:
  ret void
}
