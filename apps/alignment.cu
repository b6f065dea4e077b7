// The best Smith-Waterman score of a query against one read.
// A thread owns one letter of the query, and the block sweeps the matrix by anti-diagonals.
__global__ void local_score(const unsigned char* query, const unsigned char* read, int length,
                            int match, int mismatch, int gap, int* score) {
  extern __shared__ int wave[];  // The last two anti-diagonals.
  int row = threadIdx.x, rows = blockDim.x;
  unsigned char letter = query[row];
  int left = 0, corner = 0, best = 0;
  for (int diagonal = 0; diagonal < rows + length - 1; diagonal++) {
    int column = diagonal - row;
    if (column >= 0 && column < length) {
      int above = row ? wave[(diagonal + 1) % 2 * rows + row - 1] : 0;
      int paired = corner + (letter == read[column] ? match : mismatch);
      left = max(max(paired, 0), max(above, left) + gap);
      wave[diagonal % 2 * rows + row] = left;
      corner = above;
      best = max(best, left);
    }
    __syncthreads();
  }
  atomicMax(score, best);
}
